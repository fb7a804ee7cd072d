"""Programs of Apache TVM, in and out."""

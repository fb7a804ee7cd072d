"""What a schedule written by hand needs in order to use the library of instructions."""

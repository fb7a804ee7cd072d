# What the build needs of other packages.

include(${CMAKE_CURRENT_LIST_DIR}/Mlir.cmake)

tir_find_python_package(TVM_FFI_PACKAGE tvm_ffi)
set(TVM_FFI_INCLUDE_DIRS "${TVM_FFI_PACKAGE}/include" "${TVM_FFI_PACKAGE}/3rdparty/dlpack/include")

tir_find_python_package(NANOBIND_PACKAGE nanobind)
find_package(nanobind CONFIG REQUIRED HINTS "${NANOBIND_PACKAGE}/cmake")

set(TIR_RPATH "$ORIGIN")
if(TIR_MLIR_FROM_WHEELS)
  list(APPEND TIR_RPATH "$ORIGIN/../mlir/_mlir_libs" "$ORIGIN/../llvm/lib")
else()
  get_filename_component(capi_folder "${MLIR_PYTHON_CAPI}" DIRECTORY)
  list(APPEND TIR_RPATH "${capi_folder}" "${LLVM_LIBRARY_DIR}")
endif()

# Static archives go on link lines as files: their CMake targets would bring a second MLIR.
function(tir_mlir_archives result)
  list(TRANSFORM ARGN REPLACE "(.+)" "${MLIR_INSTALL_PREFIX}/lib/lib\\1.a")
  set(${result} ${ARGN} PARENT_SCOPE)
endfunction()

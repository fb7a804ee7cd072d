# `find_package(Tirbridge)` gives the target Tirbridge::Tirbridge. See docs/mlir.md.

if(TARGET Tirbridge::Tirbridge)
  return()
endif()
get_filename_component(Tirbridge_PACKAGE "${CMAKE_CURRENT_LIST_DIR}" DIRECTORY)
get_filename_component(Tirbridge_SITE "${Tirbridge_PACKAGE}" DIRECTORY)
# MLIR's wheels lie beside this one.
if(NOT MLIR_DIR)
  if(NOT EXISTS "${Tirbridge_SITE}/mlir/lib/cmake/mlir")
    message(FATAL_ERROR "a pass needs MLIR's headers: pip install 'tirbridge[dev]', or set MLIR_DIR")
  endif()
  set(MLIR_DIR "${Tirbridge_SITE}/mlir/lib/cmake/mlir")
  set(LLVM_DIR "${Tirbridge_SITE}/llvm/lib/cmake/llvm")
endif()
# LLVM's package checks for libraries with the C compiler.
enable_language(C)
include("${CMAKE_CURRENT_LIST_DIR}/Mlir.cmake")

set(Tirbridge_INCLUDE_DIRS "${Tirbridge_PACKAGE}/include" ${MLIR_INCLUDE_DIRS} ${LLVM_INCLUDE_DIRS})
add_library(Tirbridge::Tirbridge SHARED IMPORTED)
set_target_properties(Tirbridge::Tirbridge PROPERTIES
  IMPORTED_LOCATION "${Tirbridge_PACKAGE}/libTirbridge.so"
  INTERFACE_COMPILE_FEATURES cxx_std_17
  INTERFACE_COMPILE_OPTIONS "${TIR_MLIR_OPTIONS}"
  INTERFACE_INCLUDE_DIRECTORIES "${Tirbridge_INCLUDE_DIRS}"
  INTERFACE_LINK_LIBRARIES "${MLIR_PYTHON_CAPI};${LLVM_SHARED}")

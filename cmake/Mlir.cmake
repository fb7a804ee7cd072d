# The one place that knows who supplies MLIR, for this build and for others on top of it.
# See docs/install.md.

# Sets `result` to the folder of a Python package, without importing it.
function(tir_find_python_package result name)
  execute_process(
    COMMAND "${Python_EXECUTABLE}" -c
            "import importlib.util as u; print(list(u.find_spec('${name}').submodule_search_locations)[0])"
    OUTPUT_VARIABLE folder OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
  set(${result} "${folder}" PARENT_SCOPE)
endfunction()

if(NOT MLIR_DIR)
  tir_find_python_package(MLIR_PACKAGE mlir)
  tir_find_python_package(LLVM_PACKAGE llvm)
  set(MLIR_DIR "${MLIR_PACKAGE}/lib/cmake/mlir" CACHE PATH "MLIR's CMake package" FORCE)
  set(LLVM_DIR "${LLVM_PACKAGE}/lib/cmake/llvm" CACHE PATH "LLVM's CMake package" FORCE)
  set(TIR_MLIR_FROM_WHEELS ON CACHE INTERNAL "")
endif()
find_package(MLIR REQUIRED CONFIG)
if(NOT LLVM_VERSION_MAJOR EQUAL 22)
  message(FATAL_ERROR "tirbridge needs MLIR 22, but ${MLIR_DIR} holds ${LLVM_PACKAGE_VERSION}")
endif()

# The library behind `import mlir`. Linking it, and never libMLIR, keeps one MLIR in a process.
find_library(MLIR_PYTHON_CAPI MLIRPythonCAPI REQUIRED NO_DEFAULT_PATH
  HINTS "${MLIR_INSTALL_PREFIX}/_mlir_libs"
        "${MLIR_INSTALL_PREFIX}/python_packages/mlir_core/mlir/_mlir_libs")
find_library(LLVM_SHARED LLVM REQUIRED NO_DEFAULT_PATH HINTS "${LLVM_LIBRARY_DIR}")
find_program(MLIR_TBLGEN mlir-tblgen REQUIRED NO_DEFAULT_PATH HINTS "${MLIR_INSTALL_PREFIX}/bin")

# Code that uses MLIR's C++ API must agree with LLVM on RTTI and assertions.
set(TIR_MLIR_OPTIONS -fno-exceptions -fvisibility-inlines-hidden
  $<$<NOT:$<BOOL:${LLVM_ENABLE_RTTI}>>:-fno-rtti> $<$<BOOL:${LLVM_ENABLE_ASSERTIONS}>:-UNDEBUG>)

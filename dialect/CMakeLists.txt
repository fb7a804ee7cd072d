# Runs mlir-tblgen on `source`. The remaining arguments select the generator.
function(tir_tablegen output source)
  get_filename_component(output "${output}" ABSOLUTE BASE_DIR "${CMAKE_CURRENT_BINARY_DIR}")
  get_filename_component(folder "${output}" DIRECTORY)
  get_filename_component(source "${source}" ABSOLUTE)
  file(MAKE_DIRECTORY "${folder}")
  add_custom_command(OUTPUT "${output}" VERBATIM
    DEPENDS "${source}" Transforms/PassBase.td IR/ControlOps.td IR/ThreadOps.td IR/ExternalOps.td
            IR/TileOps.td IR/AsyncOps.td TransformOps/StepOp.td
    COMMAND "${MLIR_TBLGEN}" ${ARGN} -I "${MLIR_INCLUDE_DIRS}" -I "${CMAKE_CURRENT_SOURCE_DIR}"
            --write-if-changed "${source}" -o "${output}")
  set(generated ${generated} "${output}" PARENT_SCOPE)
endfunction()

tir_tablegen(IR/TirDialect.h.inc IR/Tir.td -gen-dialect-decls -dialect=tir)
tir_tablegen(IR/TirDialect.cpp.inc IR/Tir.td -gen-dialect-defs -dialect=tir)
tir_tablegen(IR/TirEnums.h.inc IR/Tir.td -gen-enum-decls)
tir_tablegen(IR/TirEnums.cpp.inc IR/Tir.td -gen-enum-defs)
tir_tablegen(IR/TirAttrs.h.inc IR/Tir.td -gen-attrdef-decls -attrdefs-dialect=tir)
tir_tablegen(IR/TirAttrs.cpp.inc IR/Tir.td -gen-attrdef-defs -attrdefs-dialect=tir)
tir_tablegen(IR/TirTypes.h.inc IR/Tir.td -gen-typedef-decls -typedefs-dialect=tir)
tir_tablegen(IR/TirTypes.cpp.inc IR/Tir.td -gen-typedef-defs -typedefs-dialect=tir)
tir_tablegen(IR/TirOps.h.inc IR/Tir.td -gen-op-decls)
tir_tablegen(IR/TirOps.cpp.inc IR/Tir.td -gen-op-defs)
tir_tablegen(_tir_ops_gen.py IR/Tir.td -gen-python-op-bindings -bind-dialect=tir)
tir_tablegen(../reference/ops.md IR/Tir.td -gen-dialect-doc -dialect=tir)
set(package "${PROJECT_SOURCE_DIR}/python/tirbridge")
set(steps "${CMAKE_CURRENT_BINARY_DIR}/TransformOps/StepOps.td")
file(GLOB primitives CONFIGURE_DEPENDS "${package}/schedule/primitives/*.py")
add_custom_command(OUTPUT "${steps}" VERBATIM
  DEPENDS TransformOps/declare.py ${primitives} "${package}/schedule/methods.py"
          "${package}/schedule/operands.py" "${package}/auto/driver.py" "${package}/auto/tensorizing.py"
  COMMAND Python::Interpreter "${CMAKE_CURRENT_SOURCE_DIR}/TransformOps/declare.py" "${steps}")
tir_tablegen(TransformOps/StepOps.h.inc "${steps}" -gen-op-decls)
tir_tablegen(TransformOps/StepOps.cpp.inc "${steps}" -gen-op-defs)
file(GLOB_RECURSE pass_lists CONFIGURE_DEPENDS RELATIVE "${CMAKE_CURRENT_SOURCE_DIR}" Passes.td)
foreach(passes IN LISTS pass_lists)
  get_filename_component(folder "${passes}" DIRECTORY)
  get_filename_component(group "${folder}" NAME)
  string(TOLOWER "${group}" page)
  tir_tablegen(${folder}/Passes.h.inc ${passes} -gen-pass-decls -name ${group})
  tir_tablegen(../reference/${page}.md ${passes} -gen-pass-doc)
endforeach()
add_custom_target(TirGenerated DEPENDS ${generated})

add_library(TirHeaders INTERFACE)
add_dependencies(TirHeaders TirGenerated)
target_include_directories(TirHeaders INTERFACE "${CMAKE_CURRENT_SOURCE_DIR}")
target_include_directories(TirHeaders SYSTEM INTERFACE
  "${CMAKE_CURRENT_BINARY_DIR}" ${MLIR_INCLUDE_DIRS} ${LLVM_INCLUDE_DIRS})

# For code that uses MLIR's C++ API.
# -O1 builds in two thirds of the time, and the passes spend theirs inside MLIR anyway.
add_library(TirOptions INTERFACE)
target_link_libraries(TirOptions INTERFACE TirHeaders)
target_compile_options(TirOptions INTERFACE -O1 -Wall ${TIR_MLIR_OPTIONS})

file(GLOB_RECURSE sources CONFIGURE_DEPENDS RELATIVE "${CMAKE_CURRENT_SOURCE_DIR}" *.cpp)
list(FILTER sources EXCLUDE REGEX "^(Bindings|Runtime|Tools)/")
add_library(TirObjects OBJECT ${sources})
target_link_libraries(TirObjects PUBLIC TirOptions)
# Most of the time goes to MLIR's headers and templates, so the sources are compiled as five files.
# With so few, a precompiled header costs more than it saves.
set_target_properties(TirObjects PROPERTIES UNITY_BUILD ON UNITY_BUILD_MODE GROUP)
function(tir_compile_together group folders)
  list(FILTER sources INCLUDE REGEX "^(${folders})/")
  set_source_files_properties(${sources} PROPERTIES UNITY_GROUP ${group})
endfunction()
tir_compile_together(Analysis "IR|Analysis")
tir_compile_together(Transforms "Transforms")
tir_compile_together(Concurrency "Transforms/(Gpu|Pipelining|Races|Tiles)")
tir_compile_together(Conversion "Conversion|Pipelines|TransformOps")
# Generated boilerplate, which is not worth the time that optimizing it takes.
set_source_files_properties(TransformOps/StepOps.cpp PROPERTIES
  SKIP_UNITY_BUILD_INCLUSION ON COMPILE_OPTIONS -O0)

add_library(Tirbridge SHARED
  Bindings/Api.cpp Bindings/MachineCode.cpp Bindings/Optimize.cpp Bindings/Snapshot.cpp
  Bindings/NarrowAccesses.cpp Bindings/NibbleTables.cpp Bindings/Scalings.cpp Bindings/OldCpus.cpp
  Bindings/LoopVectorizer.cpp Bindings/Remarks.cpp Bindings/TileRegisters.cpp)
set_target_properties(Tirbridge PROPERTIES UNITY_BUILD ON)
target_link_libraries(Tirbridge PRIVATE TirObjects "${MLIR_PYTHON_CAPI}" "${LLVM_SHARED}")
target_link_options(Tirbridge PRIVATE LINKER:--no-undefined)

nanobind_add_module(_native NB_DOMAIN tirbridge NB_SUPPRESS_WARNINGS Bindings/Module.cpp)
target_link_libraries(_native PRIVATE TirHeaders Tirbridge)

# A library is loaded and called without MLIR, so this is a module of its own.
# The GPU kit takes it to other versions of Python.
Python_add_library(_calls MODULE Bindings/Calls.cpp)
set_target_properties(_calls PROPERTIES SUFFIX .abi3.so)
target_compile_definitions(_calls PRIVATE Py_LIMITED_API=0x030B0000)
target_include_directories(_calls SYSTEM PRIVATE ${TVM_FFI_INCLUDE_DIRS})
target_compile_options(_calls PRIVATE -Wall)

# The plugin takes MLIR from the mlir-opt that loads it.
add_library(TirPlugin MODULE Tools/Plugin.cpp)
target_link_libraries(TirPlugin PRIVATE TirObjects)

tir_mlir_archives(driver MLIROptLib)
tir_mlir_archives(driver_needs
  MLIRDebug MLIRObservers MLIRPluginsLib MLIRPass MLIRRemarkStreamer MLIRIR MLIRSupport)
add_executable(tir-opt Tools/TirOpt.cpp)
target_link_libraries(tir-opt PRIVATE
  TirOptions Tirbridge ${driver} "${MLIR_PYTHON_CAPI}" ${driver_needs} "${LLVM_SHARED}")

file(GLOB runtime_sources CONFIGURE_DEPENDS Runtime/*.cpp)
# Kernels in this process share one runtime, and each exported library links the archive.
add_library(TirRuntimeObjects OBJECT ${runtime_sources})
target_include_directories(TirRuntimeObjects PRIVATE "${CMAKE_CURRENT_SOURCE_DIR}")
target_include_directories(TirRuntimeObjects SYSTEM PRIVATE ${TVM_FFI_INCLUDE_DIRS})
target_compile_options(TirRuntimeObjects PRIVATE -Wall -fvisibility=hidden)
add_library(TirRuntimeArchive STATIC $<TARGET_OBJECTS:TirRuntimeObjects>)
set_target_properties(TirRuntimeArchive PROPERTIES OUTPUT_NAME TirRuntime)
add_library(TirRuntime SHARED $<TARGET_OBJECTS:TirRuntimeObjects>)
target_link_libraries(TirRuntime PRIVATE Threads::Threads ${CMAKE_DL_LIBS})

install(TARGETS Tirbridge _native _calls TirPlugin TirRuntime TirRuntimeArchive tir-opt DESTINATION tirbridge)
install(FILES "${CMAKE_CURRENT_BINARY_DIR}/_tir_ops_gen.py" DESTINATION tirbridge/dialects)

# For passes that are built against the installed package.
foreach(root IN ITEMS "${CMAKE_CURRENT_SOURCE_DIR}" "${CMAKE_CURRENT_BINARY_DIR}")
  install(DIRECTORY "${root}/" DESTINATION tirbridge/include FILES_MATCHING
    PATTERN *.h PATTERN *.h.inc PATTERN *.td REGEX "/(Bindings|CMakeFiles|Runtime|Tools)$" EXCLUDE)
endforeach()
install(FILES ../cmake/TirbridgeConfig.cmake ../cmake/Mlir.cmake DESTINATION tirbridge/cmake)

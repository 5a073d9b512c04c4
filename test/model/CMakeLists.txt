# The modelled adapter. See docs/model.md.
pkg_check_modules(MODEL_VERBS REQUIRED libibverbs)

# It stands for hardware, which no sanitizer sees, and it is preloaded into mpirun and the shell too.
if(IBRING_SANITIZE)
  set_directory_properties(PROPERTIES COMPILE_OPTIONS "" LINK_OPTIONS "")
endif()
add_compile_options(-O2 -fno-semantic-interposition)
set(CMAKE_CXX_VISIBILITY_PRESET default)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/test/bin)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/test/bin)
set(CMAKE_UNITY_BUILD_BATCH_SIZE 0)

add_library(model_subnet STATIC
  subnet/description.cpp subnet/inbox.cpp subnet/port.cpp subnet/process.cpp subnet/subnet.cpp)
target_include_directories(model_subnet PUBLIC . ${MODEL_VERBS_INCLUDE_DIRS})

add_library(model_library MODULE
  adapter/completion_queue.cpp adapter/context.cpp adapter/device_verbs.cpp adapter/engine.cpp adapter/issuing.cpp
  adapter/object_verbs.cpp adapter/queue_pair.cpp adapter/remote_memory.cpp adapter/requester.cpp
  adapter/responder.cpp host/files.cpp host/identity.cpp host/loopback.cpp)
set_source_files_properties(host/files.cpp host/identity.cpp host/loopback.cpp
  PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
target_link_libraries(model_library PRIVATE model_subnet Threads::Threads ${CMAKE_DL_LIBS})
target_link_options(model_library PRIVATE
  LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map LINKER:--no-undefined)
set_target_properties(model_library PROPERTIES OUTPUT_NAME ibring-model)

add_executable(ibring-model launcher/host_files.cpp launcher/main.cpp)
target_link_libraries(ibring-model PRIVATE model_subnet)
target_compile_definitions(ibring-model PRIVATE USES_PRRTE=$<VERSION_GREATER_EQUAL:${OMPI_VERSION},5>)
add_dependencies(ibring-model model_library)
configure_file(launcher/remote-shell ${CMAKE_RUNTIME_OUTPUT_DIRECTORY}/ibring-model-shell COPYONLY)

set_target_properties(model_subnet model_library ibring-model PROPERTIES UNITY_BUILD ON)

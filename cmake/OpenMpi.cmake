# Finds Open MPI's internal headers. Defines:
#   IBRING_OMPI_VERSION  such as 4.1.4
#   IBRING_OMPI_SERIES   4 or 5: the plugin interface. Open MPI 6.0 has the interface of 5.0
#   IBRING_OPAL_CONFIG   the path of opal_config.h
#   IBRING_PMIX_LIBDIR   where the PMIx of Open MPI 5 and 6 lies
#   ibring_opal          a target for code that Open MPI loads
set(IBRING_OMPI_HEADERS "" CACHE PATH
  "A configured source tree of Open MPI, for an installation without development headers")

pkg_check_modules(OMPI IMPORTED_TARGET ompi-c)
if(NOT OMPI_FOUND)
  message(FATAL_ERROR
    "Open MPI was not found: pkg-config does not know 'ompi-c'.\n"
    "On Debian, install libopenmpi-dev. For an Open MPI of your own, add its prefix to CMAKE_PREFIX_PATH.")
endif()

set(IBRING_OMPI_VERSION ${OMPI_VERSION})
if(OMPI_VERSION MATCHES "^4\\.1\\.")
  set(IBRING_OMPI_SERIES 4)
elseif(OMPI_VERSION MATCHES "^[56]\\.0\\.")
  set(IBRING_OMPI_SERIES 5)
else()
  message(FATAL_ERROR "ibring builds against Open MPI 4.1, 5.0 or 6.0, but ${OMPI_PREFIX} holds ${OMPI_VERSION}.\n"
    "Put the prefix of one of those first in CMAKE_PREFIX_PATH, and use a new build directory.")
endif()

if(IBRING_OMPI_HEADERS)
  set(opal_search ${IBRING_OMPI_HEADERS} ${IBRING_OMPI_HEADERS}/opal/include ${IBRING_OMPI_HEADERS}/ompi/include)
else()
  list(TRANSFORM OMPI_INCLUDE_DIRS APPEND /openmpi OUTPUT_VARIABLE opal_search)
  list(PREPEND opal_search ${OMPI_INCLUDE_DIRS})
endif()
find_path(opal_headers opal/mca/btl/btl.h PATHS ${opal_search} NO_DEFAULT_PATH NO_CACHE)
find_file(opal_config opal_config.h PATHS ${opal_search} NO_DEFAULT_PATH NO_CACHE)
if(NOT opal_headers OR NOT opal_config)
  message(FATAL_ERROR
    "Open MPI ${OMPI_VERSION} in ${OMPI_PREFIX} has no development headers (opal/mca/btl/btl.h).\n"
    "Put its mpirun on the PATH, and give scripts/build-for-mpirun a source tarball of the same series.")
endif()
set(IBRING_OPAL_CONFIG ${opal_config} CACHE INTERNAL "")
file(STRINGS ${opal_config} cannot_load_plugins REGEX "^#define OPAL_HAVE_DL_SUPPORT 0")
if(cannot_load_plugins)
  message(FATAL_ERROR
    "Open MPI ${OMPI_VERSION} in ${OMPI_PREFIX} was configured with --disable-dlopen, so it can load no plugin.\n"
    "Use an Open MPI that was built without that option.")
endif()
find_library(opal_library open-pal HINTS ${OMPI_LIBRARY_DIRS} NO_CACHE REQUIRED)

add_library(ibring_opal INTERFACE)
target_include_directories(ibring_opal SYSTEM INTERFACE ${OMPI_INCLUDE_DIRS} ${opal_headers})
target_link_libraries(ibring_opal INTERFACE ${opal_library})
if(IBRING_OMPI_HEADERS)
  target_include_directories(ibring_opal SYSTEM INTERFACE ${opal_search})
endif()

if(IBRING_OMPI_SERIES EQUAL 4)
  return()
endif()

if(IBRING_OMPI_HEADERS)
  # PMIx's headers may be missing too. Its ABI is stable, so the source's serve the library that Open MPI loads.
  execute_process(COMMAND ldd ${opal_library} OUTPUT_VARIABLE opal_dependencies)
  if(NOT opal_dependencies MATCHES "libpmix[^ ]* => (/[^\n]*) \\(0x")
    message(FATAL_ERROR "'ldd ${opal_library}' finds no libpmix.\nLoad the modules that this Open MPI needs.")
  endif()
  cmake_path(SET pmix_library NORMALIZE ${CMAKE_MATCH_1})
  cmake_path(GET pmix_library PARENT_PATH PMIX_LIBDIR)
  target_include_directories(ibring_opal SYSTEM INTERFACE ${IBRING_OMPI_HEADERS}/3rd-party/openpmix/include)
  target_link_libraries(ibring_opal INTERFACE ${pmix_library})
else()
  # An Open MPI that bundles PMIx installs it in its own prefix.
  list(PREPEND CMAKE_PREFIX_PATH ${OMPI_PREFIX})
  pkg_check_modules(PMIX IMPORTED_TARGET pmix)
  if(NOT PMIX_FOUND)
    message(FATAL_ERROR "Open MPI ${OMPI_VERSION} needs PMIx's headers, but pkg-config does not know 'pmix'.\n"
      "On Debian, install libpmix-dev. Otherwise add the prefix of the PMIx that Open MPI uses to CMAKE_PREFIX_PATH.")
  endif()
  target_link_libraries(ibring_opal INTERFACE PkgConfig::PMIX)
endif()
set(IBRING_PMIX_LIBDIR ${PMIX_LIBDIR} CACHE INTERNAL "")
# Searched last, so that an Open MPI that does install these headers uses its own.
target_compile_options(ibring_opal INTERFACE
  "SHELL:-idirafter ${PROJECT_SOURCE_DIR}/src/mca/ompi5/missing_headers")

# Finds Open MPI's internal headers. Defines:
#   IBRING_OMPI_VERSION  such as 4.1.4
#   IBRING_OMPI_SERIES   4 or 5
#   ibring_opal          a target for code that Open MPI loads
pkg_check_modules(OMPI IMPORTED_TARGET ompi-c)
if(NOT OMPI_FOUND)
  message(FATAL_ERROR
    "Open MPI was not found: pkg-config does not know 'ompi-c'.\n"
    "On Debian, install libopenmpi-dev. For an Open MPI of your own, add its prefix to CMAKE_PREFIX_PATH.")
endif()

set(IBRING_OMPI_VERSION ${OMPI_VERSION})
if(NOT OMPI_VERSION MATCHES "^(4\\.1|5\\.0)\\.")
  message(FATAL_ERROR "ibring builds against Open MPI 4.1 or 5.0, but ${OMPI_PREFIX} holds ${OMPI_VERSION}.\n"
    "Put the prefix of one of those first in CMAKE_PREFIX_PATH, and use a new build directory.")
endif()
string(SUBSTRING ${OMPI_VERSION} 0 1 IBRING_OMPI_SERIES)

list(TRANSFORM OMPI_INCLUDE_DIRS APPEND /openmpi OUTPUT_VARIABLE ompi_subfolders)
find_path(opal_headers opal/mca/btl/btl.h PATHS ${OMPI_INCLUDE_DIRS} ${ompi_subfolders} NO_DEFAULT_PATH NO_CACHE)
if(NOT opal_headers)
  message(FATAL_ERROR
    "Open MPI ${OMPI_VERSION} in ${OMPI_PREFIX} has no development headers (opal/mca/btl/btl.h), "
    "and a plugin cannot be built without them.\n"
    "Configure that Open MPI as before, adding --with-devel-headers, and install it again; "
    "programs need not be rebuilt. Debian's libopenmpi-dev has the headers.")
endif()
find_library(opal_library open-pal HINTS ${OMPI_LIBRARY_DIRS} NO_CACHE REQUIRED)

add_library(ibring_opal INTERFACE)
target_include_directories(ibring_opal SYSTEM INTERFACE ${OMPI_INCLUDE_DIRS} ${opal_headers})
target_link_libraries(ibring_opal INTERFACE ${opal_library})

if(IBRING_OMPI_SERIES EQUAL 5)
  # An Open MPI that bundles PMIx installs it in its own prefix.
  list(PREPEND CMAKE_PREFIX_PATH ${OMPI_PREFIX})
  pkg_check_modules(PMIX IMPORTED_TARGET pmix)
  if(NOT PMIX_FOUND)
    message(FATAL_ERROR "Open MPI 5 needs PMIx's headers, but pkg-config does not know 'pmix'.\n"
      "On Debian, install libpmix-dev. Otherwise add the prefix of the PMIx that Open MPI uses to CMAKE_PREFIX_PATH.")
  endif()
  target_link_libraries(ibring_opal INTERFACE PkgConfig::PMIX)
  # Searched last, so that an Open MPI that does install these headers uses its own.
  target_compile_options(ibring_opal INTERFACE
    "SHELL:-idirafter ${PROJECT_SOURCE_DIR}/src/mca/ompi5/missing_headers")
endif()

# The launcher, the install rules and the Debian package.
#
# bin/, lib/ibring/ and share/ibring/ have fixed names, in the build tree and in any prefix:
# the launcher and the plugin find the other parts by relative path.

string(REGEX MATCH "^([0-9]+)\\.[0-9]+" open_mpi_series ${OMPI_VERSION})
math(EXPR next_major "${CMAKE_MATCH_1} + 1")
if(open_mpi_series VERSION_LESS 5)
  set(shared_memory_btl vader)
else()
  set(shared_memory_btl sm)
  set(pmix_components ${PMIX_LIBDIR}/pmix)
endif()
configure_file(src/tools/ibring-run.in bin/ibring-run @ONLY)

file(MAKE_DIRECTORY ${PROJECT_BINARY_DIR}/share)
file(CREATE_LINK ${PROJECT_SOURCE_DIR}/config ${PROJECT_BINARY_DIR}/share/ibring SYMBOLIC)

# `product` builds what is installed, and no test.
set(products mca_btl_ibring mca_mpool_ibring ibring-info ibring-bench)
if(TARGET ibring_ucx_module)
  list(APPEND products ibring_ucx_module)
endif()
add_custom_target(product)
add_dependencies(product ${products})
# A site's Open MPI or UCX need not be on the loader's path.
set_target_properties(${products} PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)

install(TARGETS ${products} RUNTIME DESTINATION bin LIBRARY DESTINATION lib/ibring)
install(PROGRAMS ${PROJECT_BINARY_DIR}/bin/ibring-run DESTINATION bin)
install(DIRECTORY config/ DESTINATION share/ibring)
install(DIRECTORY docs/ DESTINATION ${CMAKE_INSTALL_DOCDIR} PATTERN man EXCLUDE)
install(DIRECTORY docs/man/ DESTINATION ${CMAKE_INSTALL_MANDIR}/man1 FILES_MATCHING PATTERN "*.1")

set(CPACK_GENERATOR DEB)
set(CPACK_PACKAGE_CONTACT "The ibring project")
set(CPACK_PACKAGE_DESCRIPTION
    "A BTL plugin that carries MPI over InfiniBand, RoCE and iWARP. Built for Open MPI ${open_mpi_series}.")
set(CPACK_STRIP_FILES ON)
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION net)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
set(CPACK_DEBIAN_PACKAGE_DEPENDS
    "openmpi-bin (>= ${open_mpi_series}), openmpi-bin (<< ${next_major}), ibverbs-providers")
set(CPACK_PRE_BUILD_SCRIPTS ${CMAKE_CURRENT_LIST_DIR}/StageDeb.cmake)
set(CPACK_SOURCE_GENERATOR "")
include(CPack)

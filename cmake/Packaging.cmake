# The launcher, the module file, the install rules and the packages.
#
# bin/, lib/ibring/ and share/ibring/ have fixed names, in the build tree and in any prefix:
# the launcher and the plugin find the other parts by relative path.

string(REGEX MATCH "^([0-9]+)\\.[0-9]+" open_mpi_series ${OMPI_VERSION})
math(EXPR next_major "${CMAKE_MATCH_1} + 1")
if(open_mpi_series VERSION_LESS 5)
  set(shared_memory_btl vader)
else()
  set(shared_memory_btl sm)
  set(pmix_components ${IBRING_PMIX_LIBDIR}/pmix)
endif()
configure_file(src/tools/ibring-run.in bin/ibring-run @ONLY)
configure_file(packaging/modulefile.in share/modulefiles/ibring/${PROJECT_VERSION} @ONLY)

file(MAKE_DIRECTORY ${PROJECT_BINARY_DIR}/share)
file(CREATE_LINK ${PROJECT_SOURCE_DIR}/config ${PROJECT_BINARY_DIR}/share/ibring SYMBOLIC)

# `product` builds what is installed, and no test.
set(products mca_btl_ibring mca_mpool_ibring ibring-info ibring-bench ibring-check ibring-status)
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
install(FILES ${PROJECT_BINARY_DIR}/share/modulefiles/ibring/${PROJECT_VERSION} DESTINATION share/modulefiles/ibring)
install(FILES CHANGELOG.md DESTINATION ${CMAKE_INSTALL_DOCDIR})
install(DIRECTORY docs/ DESTINATION ${CMAKE_INSTALL_DOCDIR} PATTERN man EXCLUDE)
install(DIRECTORY docs/man/ DESTINATION ${CMAKE_INSTALL_MANDIR}/man1 FILES_MATCHING PATTERN "*.1")

set(CPACK_VERBATIM_VARIABLES ON)
set(CPACK_GENERATOR DEB) # or `cpack -G RPM`
set(CPACK_PACKAGE_CONTACT "The ibring project")
set(CPACK_PACKAGE_VENDOR ${CPACK_PACKAGE_CONTACT})
set(CPACK_PACKAGE_RELOCATABLE OFF)
set(CPACK_PACKAGE_DESCRIPTION
    "A BTL plugin that carries MPI over InfiniBand, RoCE and iWARP. Built for Open MPI ${open_mpi_series}.")
set(CPACK_STRIP_FILES ON)
set(CPACK_SOURCE_GENERATOR "")
find_program(CPACK_IBRING_OMPI_INFO ompi_info HINTS ${OMPI_PREFIX}/bin NO_CACHE)
set(CPACK_PROJECT_CONFIG_FILE ${CMAKE_CURRENT_LIST_DIR}/PackageOptions.cmake)
set(CPACK_PRE_BUILD_SCRIPTS ${CMAKE_CURRENT_LIST_DIR}/StagePackage.cmake)

set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION net)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
set(CPACK_DEBIAN_PACKAGE_DEPENDS
    "openmpi-bin (>= ${open_mpi_series}), openmpi-bin (<< ${next_major}), ibverbs-providers")
if(IBRING_PMIX_LIBDIR MATCHES "^(/usr/lib/.*/pmix2)/lib$") # Debian's own
  set(pmix_settings ${CMAKE_MATCH_1}/share/pmix-mca-params.conf)
  foreach(script postinst postrm)
    configure_file(packaging/debian/${script}.in debian/${script} @ONLY)
    list(APPEND CPACK_DEBIAN_PACKAGE_CONTROL_EXTRA ${PROJECT_BINARY_DIR}/debian/${script})
  endforeach()
endif()

set(CPACK_RPM_FILE_NAME RPM-DEFAULT)
set(CPACK_RPM_PACKAGE_DESCRIPTION ${CPACK_PACKAGE_DESCRIPTION})
set(CPACK_RPM_PACKAGE_AUTOPROV OFF)
set(CPACK_RPM_EXCLUDE_FROM_AUTO_FILELIST_ADDITION /usr/share/man /usr/share/man/man1 /usr/share/modulefiles)
# A site's Open MPI is often unknown to RPM, and outside the loader's path. UCX is optional.
set(CPACK_RPM_SPEC_MORE_DEFINE "%global __requires_exclude ^lib(mpi|open-pal|pmix|uc[mpst])[.]so
%global __brp_check_rpaths %{nil}
%global _build_id_links none")
include(CPack)

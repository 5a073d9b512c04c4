# Run by CPack on the staged files: what a package has and a prefix does not.

set(prefix ${CPACK_TEMPORARY_DIRECTORY}${CPACK_PACKAGING_INSTALL_PREFIX})

# Link the plugins into the directory that Open MPI searches by default.
set(components ${CPACK_TEMPORARY_DIRECTORY}${CPACK_IBRING_COMPONENTS})
file(MAKE_DIRECTORY ${components})
file(GLOB plugins ${prefix}/lib/ibring/mca_*.so)
foreach(plugin ${plugins})
  cmake_path(GET plugin FILENAME name)
  # Open MPI's prefix may be reached through links, which would send a relative one astray.
  file(CREATE_LINK ${CPACK_PACKAGING_INSTALL_PREFIX}/lib/ibring/${name} ${components}/${name} SYMBOLIC)
endforeach()

file(GLOB pages ${prefix}/share/man/man1/*.1)
execute_process(COMMAND gzip -9n ${pages} COMMAND_ERROR_IS_FATAL ANY)

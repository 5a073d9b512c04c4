# Run by CPack on the staged files: what a Debian package has and a prefix does not.

set(prefix ${CPACK_TEMPORARY_DIRECTORY}${CPACK_PACKAGING_INSTALL_PREFIX})

# Link the plugins into the directory that Open MPI searches by default.
execute_process(COMMAND ompi_info --path pkglibdir --parsable
                OUTPUT_VARIABLE components OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
string(REPLACE "path:pkglibdir:" "${CPACK_TEMPORARY_DIRECTORY}" components "${components}")
file(MAKE_DIRECTORY ${components})
file(GLOB plugins RELATIVE ${components} ${prefix}/lib/ibring/mca_*.so)
foreach(plugin ${plugins})
  cmake_path(GET plugin FILENAME name)
  file(CREATE_LINK ${plugin} ${components}/${name} SYMBOLIC)
endforeach()

file(GLOB pages ${prefix}/share/man/man1/*.1)
execute_process(COMMAND gzip -9n ${pages} COMMAND_ERROR_IS_FATAL ANY)

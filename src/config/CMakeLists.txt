pkg_check_modules(inih REQUIRED IMPORTED_TARGET GLOBAL inih)

file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_library(ibring_config STATIC ${sources})
target_link_libraries(ibring_config PUBLIC ibring_common PRIVATE PkgConfig::inih)

# The device table's defaults are compiled in, so the plugin needs no file at run time.
set(device_table ${PROJECT_SOURCE_DIR}/config/devices.ini)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${device_table})
file(READ ${device_table} devices)
file(CONFIGURE OUTPUT devices.ini.inc CONTENT "R\"ini(@devices@)ini\"\n" @ONLY)
target_include_directories(ibring_config PRIVATE ${CMAKE_CURRENT_BINARY_DIR})

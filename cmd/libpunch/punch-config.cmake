# find_package(punch) gives the target punch::punch.
if(NOT TARGET punch::punch)
  get_filename_component(_punch_prefix "${CMAKE_CURRENT_LIST_DIR}/../../.." ABSOLUTE)
  add_library(punch::punch SHARED IMPORTED)
  set_target_properties(punch::punch PROPERTIES INTERFACE_INCLUDE_DIRECTORIES "${_punch_prefix}/include")
  if(WIN32)
    set_target_properties(punch::punch PROPERTIES
      IMPORTED_LOCATION "${_punch_prefix}/bin/punch.dll"
      IMPORTED_IMPLIB "${_punch_prefix}/lib/punch.lib")
  elseif(APPLE)
    set_target_properties(punch::punch PROPERTIES
      IMPORTED_LOCATION "${_punch_prefix}/lib/libpunch.dylib"
      IMPORTED_SONAME @rpath/libpunch.dylib)
  else()
    set_target_properties(punch::punch PROPERTIES
      IMPORTED_LOCATION "${_punch_prefix}/lib/libpunch.so"
      IMPORTED_SONAME libpunch.so)
  endif()
  unset(_punch_prefix)
endif()

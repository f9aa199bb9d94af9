foreach(library base contract config host wizard plan rendezvous diagnose supervise check python)
  add_subdirectory(${library})
endforeach()

if(ACCEL_RUNTIME)
  add_subdirectory(runtime)
endif()

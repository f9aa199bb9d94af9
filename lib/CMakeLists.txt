foreach(library base contract protocol/shared config host wizard plan analysis protocol job
                render rendezvous supervise remote check python)
  add_subdirectory(${library})
endforeach()

if(ACCEL_RUNTIME)
  add_subdirectory(runtime)
endif()

accel_library(rendezvous
  SOURCES client/endpoint_resolver.cpp client/inquiries.cpp client/link.cpp
          client/shared_session.cpp client/shared_session_attempts.cpp client/store_connector.cpp
          coordinator/coordinator.cpp coordinator/coordinator_admission.cpp
          coordinator/coordinator_meeting.cpp coordinator/fence.cpp coordinator/membership.cpp
          coordinator/quorum.cpp coordinator/round_state.cpp coordinator/sharing.cpp messages.cpp
          program.cpp refusal.cpp session.cpp store/attempt_file.cpp store/store_client.cpp
          store/store_host.cpp
  PUBLIC accel::protocol)

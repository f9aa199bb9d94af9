accel_library(rendezvous
  SOURCES client/endpoint_resolver.cpp client/link.cpp client/peer_requests.cpp
          client/rank_lease.cpp client/shared_session.cpp client/store_connection.cpp
          client/store_connector.cpp client/stored_results.cpp coordinator/admissions.cpp
          coordinator/attempt_starter.cpp coordinator/broadcaster.cpp
          coordinator/coordinated_job.cpp coordinator/coordinator.cpp coordinator/departures.cpp
          coordinator/fence.cpp coordinator/launchers.cpp coordinator/membership.cpp
          coordinator/quorum.cpp coordinator/round_state.cpp coordinator/running_attempt.cpp
          coordinator/sharing.cpp program.cpp refusal.cpp session.cpp store/attempt_file.cpp
          store/store_client.cpp store/store_host.cpp
  PUBLIC accel::protocol)

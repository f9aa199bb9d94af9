// Lets this library name the messages of protocol/rendezvous.hpp without their namespace.
#pragma once

#include "protocol/rendezvous.hpp"

namespace accel::rendezvous {

using protocol::Admission;
using protocol::AllConcluded;
using protocol::AllShared;
using protocol::Assignment;
using protocol::Concluded;
using protocol::Disconnected;
using protocol::from_store;
using protocol::from_store_as;
using protocol::Greeting;
using protocol::History;
using protocol::Idleness;
using protocol::JobAborted;
using protocol::Join;
using protocol::Judged;
using protocol::KeepAlive;
using protocol::Leave;
using protocol::MembershipChange;
using protocol::Notice;
using protocol::Offer;
using protocol::OutcomeShared;
using protocol::PeerRequest;
using protocol::ProgramIdentity;
using protocol::Round;
using protocol::RoundStarted;
using protocol::StoreBody;
using protocol::StoreClosing;
using protocol::StoreMessage;
using protocol::to_store;
using protocol::Waiting;

}  // namespace accel::rendezvous

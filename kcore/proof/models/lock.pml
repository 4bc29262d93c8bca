/*
 * The ticket lock of hw.c, and the claim by which run.c uses a vCPU while the lock is free.
 * Three CPUs make any calls for ever, on one VM with two vCPUs. Tickets wrap at 4.
 */
#define CPUS 3
#define VCPUS 2
#define TICKETS 4
#define OFF 0
#define READY 1
#define BUSY 2

mtype = { RUNNING, FROZEN };
mtype phase = RUNNING;
byte next_ticket, now_serving, holders;
byte power[VCPUS], users[VCPUS];

inline lock() {
#ifdef FAULT_TICKET_NOT_ATOMIC
	ticket = next_ticket;
	next_ticket = (ticket + 1) % TICKETS;
#else
	atomic { ticket = next_ticket; next_ticket = (ticket + 1) % TICKETS }
#endif
	atomic { now_serving == ticket -> ticket = 0; holders++; assert(holders == 1) }
}

inline unlock() {
	holders--;
	now_serving = (now_serving + 1) % TICKETS
}

/* Reads or writes a vCPU's saved registers. */
inline touch(v) {
	atomic { users[v]++; assert(users[v] == 1) }
	users[v]--
}

inline run_vcpu() {
	if :: c = 0 :: c = 1 fi;
	if
	:: phase == RUNNING && power[c] == READY ->
#ifndef FAULT_NO_CLAIM
		power[c] = BUSY + _pid;
#endif
		do
		:: unlock();
		   touch(c);
		   assert(phase == RUNNING);
		   lock();
		   if
		   :: skip
		   :: power[1 - c] == OFF -> touch(1 - c); power[1 - c] = READY; break
		   :: break
		   fi
		od;
		if :: power[c] = READY :: power[c] = OFF fi
	:: else
	fi;
	c = 0
}

active [CPUS] proctype cpu() {
	byte ticket, c;
	bool booted = _pid != 0;

	do
	:: lock();
	   if
	   :: !booted -> power[0] = READY; booted = true
	   :: run_vcpu()
#ifdef FAULT_FREEZE_WHILE_BUSY
	   :: phase = FROZEN
#endif
	   :: power[0] < BUSY && power[1] < BUSY -> phase = FROZEN
	   :: phase == FROZEN -> touch(0); touch(1)
	   :: phase == FROZEN -> phase = RUNNING
	   :: skip
	   fi;
	   unlock()
	od
}

/*
 * Hardware walks that race the core. One block has two frames. For ever, the core gives frame 0 to
 * a VM and takes it back, in the order of memory.c and table.c. Meanwhile a CPU of the host, a
 * device of the host and the guest each read one entry at a time, cache what they found, and use it.
 *
 * A flush ends only when no access is under way, as TLBI with DSB and the SMMU's SYNC promise.
 * Memory is sequentially consistent.
 */
#define HOST_CPU 0
#define DEVICE 1
#define GUEST 2

mtype = { INVALID, TABLE, BLOCK, BLANK, SECRET, PLANTED };

mtype middle = BLOCK, text = BLANK;

typedef walker { bool leaf[2], cached_page[2], cached_block, cached_table, busy }
walker walkers[3];

inline flush(w) {
	d_step {
		!walkers[w].busy;
		walkers[w].cached_page[0] = false; walkers[w].cached_page[1] = false;
		walkers[w].cached_block = false; walkers[w].cached_table = false
	}
}

inline set_block(entry) {
#ifndef FAULT_NO_BREAK_BEFORE_MAKE
	middle = INVALID;
	flush(HOST_CPU);
#endif
	middle = entry
}

inline take() {
#ifndef FAULT_BLOCK_NOT_SPLIT
	set_block(TABLE);
#endif
#ifdef FAULT_FLUSH_BEFORE_UNMAP
	flush(HOST_CPU);
	walkers[HOST_CPU].leaf[0] = false;
#else
	walkers[HOST_CPU].leaf[0] = false;
	flush(HOST_CPU);
#endif
	walkers[DEVICE].leaf[0] = false;
#ifndef FAULT_NO_SMMU_FLUSH
	flush(DEVICE);
#endif
	text = BLANK;
	walkers[GUEST].leaf[0] = true
}

inline give_back() {
#ifdef FAULT_SCRUB_BEFORE_UNMAP
	text = BLANK;
#endif
	walkers[GUEST].leaf[0] = false;
	flush(GUEST);
#ifndef FAULT_SCRUB_BEFORE_UNMAP
	text = BLANK;
#endif
	walkers[HOST_CPU].leaf[0] = true;
	walkers[DEVICE].leaf[0] = true;
	set_block(BLOCK)
}

proctype core() {
	do
	:: take();
	   give_back()
	od
}

#define SELF walkers[w]

proctype hardware(byte w) {
	bit f;
	bool found;
	mtype entry;

	do
	:: atomic { SELF.busy = true; if :: f = 0 :: w != GUEST -> f = 1 fi }
	   /* Only the host's CPU has a block here. A walk may start even where the TLB has an entry. */
	   if
	   :: SELF.cached_block || SELF.cached_page[f] -> found = true
	   :: if
	      :: SELF.cached_table || w != HOST_CPU -> entry = TABLE
	      :: w == HOST_CPU -> entry = middle
	      fi;
	      if
	      :: entry == BLOCK -> SELF.cached_block = true; found = true
	      :: entry == TABLE -> SELF.cached_table = true; found = SELF.leaf[f];
	         SELF.cached_page[f] = SELF.cached_page[f] || found
	      :: else
	      fi
	   fi;
	   assert(!(SELF.cached_block && (SELF.cached_page[0] || SELF.cached_page[1])));
	   if
	   :: found && f == 0 && w == GUEST -> assert(text != PLANTED); text = SECRET
	   :: found && f == 0 && w != GUEST -> assert(text != SECRET); text = PLANTED
	   /* The neighbour is always the host's. A CPU can wait for the lock and try again; a device cannot. */
	   :: !found && f == 1 -> assert(w == HOST_CPU)
	   :: else
	   fi;
	   d_step { SELF.busy = false; found = false; f = 0; entry = INVALID }
	od
}

init {
	atomic {
		walkers[HOST_CPU].leaf[0] = true; walkers[HOST_CPU].leaf[1] = true;
		walkers[DEVICE].leaf[0] = true; walkers[DEVICE].leaf[1] = true;
		run core(); run hardware(HOST_CPU); run hardware(DEVICE); run hardware(GUEST)
	}
}

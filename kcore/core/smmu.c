#include "smmu.h"

#include "trusted/hw.h"

#define CR0 (SMMU_AT + 0x20)
#define CR0_ACK (SMMU_AT + 0x24)
#define CR1 (SMMU_AT + 0x28)
#define STRTAB_BASE (SMMU_AT + 0x80)
#define STRTAB_BASE_CFG (SMMU_AT + 0x88)
#define CMDQ_BASE (SMMU_AT + 0x90)
#define CMDQ_PROD (SMMU_AT + 0x98)
#define CMDQ_CONS (SMMU_AT + 0x9c)

#define CR0_TRANSLATE 1
#define CR0_COMMANDS 8
#define CR1_COHERENT 0xd75
#define STREAM_COHERENT 0xd4
#define MAIR_WRITE_BACK 0xff
#define LOG2_STREAMS 8
#define LOG2_COMMANDS 4

#define CFGI_STE 0x03
#define CFGI_ALL 0x04
#define TLBI_NH_ASID 0x11
#define TLBI_NSNH_ALL 0x30
#define SYNC 0x46
#define STREAM_UNIT 0x100000000

/*@ assigns QUEUE; */
static void push(i64 first, i64 second)
{
	command[commands_sent % COMMANDS][0] = first;
	command[commands_sent % COMMANDS][1] = second;
	commands_sent++;
}

/* Waits for ever if the SMMU fails: going on would leave a device with a page that it has lost. */
/*@ assigns QUEUE; */
static void execute(i64 first, i64 second)
{
	push(first, second);
	push(SYNC, 0);
	hw_publish();
	hw_write32(CMDQ_PROD, commands_sent % (2 * COMMANDS));
	/*@ loop assigns outside; */
	while (hw_read32(CMDQ_CONS) % (2 * COMMANDS) != commands_sent % (2 * COMMANDS))
		;
}

/*@ assigns outside; */
static void control(u32 value)
{
	hw_write32(CR0, value);
	/*@ loop assigns outside; */
	while (hw_read32(CR0_ACK) != value)
		;
}

void smmu_init(void)
{
	/*@ loop invariant 0 <= w <= PRINCIPALS;
	  loop invariant \forall integer v; 0 <= v < w ==>
	    context[v][0] == CONTEXT_BITS + v * ASID_UNIT && context[v][1] == DMA_TOP_AT + v * 64;
	  loop assigns w, context_box; */
	for (i64 w = 0; w < PRINCIPALS; w++) {
		context[w][0] = CONTEXT_BITS + w * ASID_UNIT;
		context[w][1] = DMA_TOP_AT + w * 64;
		context[w][3] = MAIR_WRITE_BACK;
	}
	/*@ loop invariant 0 <= d <= STREAMS;
	  loop invariant \forall integer e; 0 <= e < d ==>
	    stream_owner[e] == HOST && stream[e][0] == stream_entry(HOST);
	  loop assigns d, STREAM_TABLE; */
	for (i64 d = 0; d < STREAMS; d++) {
		stream[d][0] = CONTEXT_AT + STREAM_TRANSLATES;
		stream[d][1] = STREAM_COHERENT;
		//@ ghost stream_owner[d] = HOST;
	}
	control(0);
	hw_write32(CR1, CR1_COHERENT);
	hw_write32(STRTAB_BASE, STREAM_AT);
	hw_write32(STRTAB_BASE + 4, 0);
	hw_write32(STRTAB_BASE_CFG, LOG2_STREAMS);
	hw_write32(CMDQ_BASE, COMMAND_AT + LOG2_COMMANDS);
	hw_write32(CMDQ_BASE + 4, 0);
	hw_write32(CMDQ_PROD, 0);
	hw_write32(CMDQ_CONS, 0);
	control(CR0_COMMANDS);
	execute(CFGI_ALL, 31);
	execute(TLBI_NSNH_ALL, 0);
	control(CR0_COMMANDS + CR0_TRANSLATE);
}

void smmu_flush(i64 who)
{
	execute(TLBI_NH_ASID + who * ASID_UNIT, 0);
	//@ ghost if (dma_stale == who) dma_stale = NONE;
}

void smmu_attach(i64 device, i64 who)
{
	stream[device][0] = who == CORE ? STREAM_ABORTS : CONTEXT_AT + who * 64 + STREAM_TRANSLATES;
	//@ ghost stream_owner[device] = who;
	execute(CFGI_STE + device * STREAM_UNIT, 1);
}

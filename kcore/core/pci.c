#include "pci.h"

#include "trusted/hw.h"

/* Words of the configuration space. */
#define IDS 0
#define CONTROL 1
#define HEADER 3
#define BAR0 4
#define BARS 6
#define ROM 12
#define CAPABILITIES 13
#define CONFIG_WORDS 64

#define CONTROL_MEMORY 0x2
#define CONTROL_MASTER 0x4
#define CONTROL_NO_INTERRUPT 0x400
#define CAPABILITY_MSI 0x05
#define CAPABILITY_MSIX 0x11

/*@ requires is_stream(device) && 0 <= word < CONFIG_WORDS;
  assigns outside;
  ensures \result == device_word(outside, (ECAM_FRAME + device) * PAGE + word * 4); */
static u32 get(i64 device, i64 word)
{
	return hw_read32((ECAM_FRAME + device) * PAGE + word * 4);
}

/*@ requires is_stream(device) && 0 <= word < CONFIG_WORDS;
  assigns outside; */
static void set(i64 device, i64 word, u32 value)
{
	hw_write32((ECAM_FRAME + device) * PAGE + word * 4, value);
}

i64 pci_has_bridge(void)
{
	/*@ loop invariant 0 <= device <= STREAMS;
	  loop assigns device, outside; */
	for (i64 device = 0; device < STREAMS; device++)
		if (get(device, IDS) != ~0U && get(device, HEADER) / 0x10000 % 128 != 0)
			return 1;
	return 0;
}

void pci_silence(i64 device)
{
	set(device, CONTROL, CONTROL_NO_INTERRUPT);
	set(device, ROM, 0);
	/* A message-signalled interrupt is a write to an address that the host chose. */
	u32 at = get(device, CAPABILITIES) % 256 / 4;

	/*@ loop invariant at < CONFIG_WORDS && 0 <= i <= CONFIG_WORDS;
	  loop assigns i, at, outside; */
	for (i64 i = 0; at && i < CONFIG_WORDS; i++) {
		u32 header = get(device, at);

		if (header % 256 == CAPABILITY_MSI || header % 256 == CAPABILITY_MSIX)
			set(device, at, header % 0x10000);
		at = header / 256 % 256 / 4;
	}
}

void pci_place(i64 device, i64 p)
{
	set(device, BAR0, (u32)(p * PAGE));
	set(device, CONTROL, CONTROL_NO_INTERRUPT + CONTROL_MEMORY);
}

/* A bridge, a sibling function or a second BAR would leave the host a way into the device. */
/*@ requires is_stream(device) && 0 < n <= BLOCK;
  assigns outside; */
static i64 has_one_bar(i64 device, i64 n)
{
	if (get(device, HEADER) / 0x10000 % 256 != 0)
		return 0;
	/*@ loop invariant 0 <= i <= BARS;
	  loop assigns i, outside; */
	for (i64 i = 0; i < BARS; i++) {
		set(device, BAR0 + i, ~0U);
		if (get(device, BAR0 + i) != (i == 0 ? 0x100000000 - n * PAGE : 0))
			return 0;
	}
	return 1;
}

u32 pci_start(i64 device, i64 p, i64 n)
{
	pci_silence(device);
	if (p % n != 0 || !has_one_bar(device, n))
		return 0;
	pci_place(device, p);
	set(device, CONTROL, CONTROL_NO_INTERRUPT + CONTROL_MEMORY + CONTROL_MASTER);
	return get(device, IDS);
}

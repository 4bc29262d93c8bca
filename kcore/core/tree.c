#include "tree.h"

#include "trusted/hw.h"

#define MAGIC 0xd00dfeed
#define BEGIN_NODE 1
#define END_NODE 2
#define PROPERTY 3
#define NOTHING 4
#define END 9

/* The nodes up to LAST_HIDDEN go. The SMMU is the core's, and the others do DMA past it. */
enum name { SMMU, ITS, FW_CFG, VIRTIO, FLASH, PLATFORM, CPU, MEMORY, PCIE, REG_NAME, SEED, IOMMU_MAP, MSI_MAP, NAMES };
#define LAST_HIDDEN PLATFORM
#define NAME_BYTES 16
#define SEED_BYTES 32

/* A node's name matches up to its @, and a property's in full. */
static const u8 names[NAMES][NAME_BYTES] = {
	"smmuv3@", "its@", "fw-cfg@", "virtio_mmio@", "flash@", "platform-bus@", "cpu@", "memory@", "pcie@",
	"reg", "rng-seed", "iommu-map", "msi-map",
};

i64 tree_at, tree_strings, tree_memory_end, tree_cpus, tree_seed_at, tree_has_pcie, tree_has_map;

/* Outside the largest tree there can be, every word reads as END and ignores writes. */
/*@ requires tree_at_ok;
  assigns outside; */
static u32 word(i64 at)
{
	if (at < 0 || at >= TREE_BYTES)
		return END;
	u32 raw = hw_read32(tree_at + at / 4 * 4);

	return raw % 256 * 0x1000000 + raw / 0x100 % 256 * 0x10000 + raw / 0x10000 % 256 * 0x100 + raw / 0x1000000;
}

/*@ requires tree_at_ok;
  assigns ram_box; */
static void set_word(i64 at, u32 v)
{
	if (0 <= at && at < TREE_BYTES)
		hw_write_tree(tree_at + at / 4 * 4,
			      v % 256 * 0x1000000 + v / 0x100 % 256 * 0x10000 + v / 0x10000 % 256 * 0x100 + v / 0x1000000);
}

/*@ requires tree_at_ok && 0 <= at;
  assigns outside; */
static u8 byte(i64 at)
{
	return (u8)(word(at) >> (24 - at % 4 * 8));
}

/*@ requires tree_at_ok && 0 <= at < 0x400000000;
  assigns outside; */
static i64 name_at(i64 at)
{
	/*@ loop invariant 0 <= name <= NAMES;
	  loop assigns name, outside; */
	for (i64 name = 0; name < NAMES; name++) {
		/*@ loop invariant 0 <= i <= NAME_BYTES;
		  loop assigns i, outside; */
		for (i64 i = 0; i < NAME_BYTES && byte(at + i) == names[name][i]; i++)
			if (names[name][i] == '@' || names[name][i] == 0)
				return name;
	}
	return NAMES;
}

/* The length of the token at `at`, with its name or value. */
/*@ requires tree_at_ok && 0 <= at < TREE_BYTES;
  assigns outside;
  ensures 4 <= \result < 0x200000000;
*/
static i64 token_bytes(i64 at, u32 kind)
{
	i64 n = 4;

	if (kind == PROPERTY)
		return 12 + ((i64)word(at + 4) + 3) / 4 * 4;
	if (kind != BEGIN_NODE)
		return n;
	/*@ loop invariant 4 <= n <= TREE_BYTES + 4;
	  loop assigns n, outside; */
	while (n < TREE_BYTES && word(at + n) % 256 != 0)
		n += 4;
	return n + 4;
}

/*@ requires tree_at_ok && 0 <= at < TREE_BYTES && 0 <= n < 0x200000000;
  assigns ram_box; */
static void erase(i64 at, i64 n)
{
	/*@ loop invariant 0 <= i <= TREE_BYTES + 4;
	  loop assigns i, ram_box; */
	for (i64 i = 0; i < n && i < TREE_BYTES; i += 4)
		set_word(at + i, NOTHING);
}

/* The host is told that memory starts where the core ends. */
/*@ requires tree_at_ok && 0 <= at < 2 * TREE_BYTES;
  assigns ram_box, tree_memory_end, outside; */
static void trim_memory(i64 at)
{
	i64 end = (RAM_AT + (i64)word(at + 12)) / PAGE;

	if (word(at) || word(at + 4) != RAM_AT || word(at + 8) || end <= CORE_END_FRAME || end > FRAMES)
		return;
	tree_memory_end = end;
	set_word(at + 4, CORE_END_FRAME * PAGE);
	set_word(at + 12, (u32)((end - CORE_END_FRAME) * PAGE));
}

/* Returns whether the property must go. */
/*@ requires tree_at_ok && 0 <= at < TREE_BYTES && 0 <= tree_strings < 0x100000000;
  assigns ram_box, token_box, tree_memory_end, tree_cpus, tree_seed_at, tree_has_pcie, tree_has_map, outside; */
static i64 read_property(i64 node, i64 at)
{
	i64 name = name_at(tree_strings + word(at + 8)), length = word(at + 4), value = at + 12;

	if (node == MEMORY && name == REG_NAME && length == 16)
		trim_memory(value);
	if (node == PCIE && name == REG_NAME)
		tree_has_pcie = word(value) == 0 && word(value + 4) == ECAM_FRAME * PAGE;
	/* Without this, PCI's DMA goes past the SMMU. */
	if (node == PCIE && name == IOMMU_MAP)
		tree_has_map = 1;
	if (name == SEED && length == SEED_BYTES) {
		/*@ loop invariant 0 <= i <= 4;
		  loop assigns i, token_box, outside; */
		for (i64 i = 0; i < 4; i++)
			token[i] = word(value + i * 8) * 0x100000000UL + word(value + i * 8 + 4);
		tree_seed_at = value;
	}
	return (name == SEED && length != SEED_BYTES) || name == IOMMU_MAP || name == MSI_MAP;
}

i64 tree_prepare(i64 address)
{
	i64 node = NAMES, hidden_depth = 0, has_smmu = 0;

	if (address < CORE_END_FRAME * PAGE || address > FRAMES * 0x1000L - TREE_BYTES || address % 4)
		return NONE;
	tree_at = address;
	if (word(0) != MAGIC)
		return NONE;
	tree_strings = word(12);
	i64 at = word(8);

	/*@ loop invariant 0 <= at && 0 <= hidden_depth <= at;
	  loop assigns at, node, hidden_depth, has_smmu, ram_box, token_box, outside,
	    tree_memory_end, tree_cpus, tree_seed_at, tree_has_pcie, tree_has_map; */
	while (at < TREE_BYTES && word(at) != END) {
		u32 kind = word(at);
		i64 n = token_bytes(at, kind);

		if (kind == BEGIN_NODE) {
			node = name_at(at + 4);
			has_smmu = has_smmu || node == SMMU;
			if (node == CPU && tree_cpus < CPUS)
				tree_cpus++;
			if (hidden_depth || (0 <= node && node <= LAST_HIDDEN))
				hidden_depth++;
		}
		if (hidden_depth || (kind == PROPERTY && read_property(node, at)))
			erase(at, n);
		if (kind == END_NODE && hidden_depth)
			hidden_depth--;
		at += n;
	}
	if (!has_smmu || tree_seed_at <= 0 || tree_seed_at > TREE_BYTES - SEED_BYTES)
		return NONE;
	if (!tree_has_pcie || !tree_has_map || tree_memory_end <= CORE_END_FRAME || tree_memory_end > FRAMES)
		return NONE;
	return tree_memory_end;
}

void tree_reseed(void)
{
	/*@ loop invariant 0 <= i <= 4;
	  loop assigns i, ram_box; */
	for (i64 i = 0; i < 4; i++) {
		set_word(tree_seed_at + i * 8, (u32)token[i]);
		set_word(tree_seed_at + i * 8 + 4, (u32)(token[i] / 0x100000000));
	}
}

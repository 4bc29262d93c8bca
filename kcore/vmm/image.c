/* Signed images. The core checks the signature; the checks here only protect the VMM. */
#include <string.h>

#include "vmm.h"

#define MAGIC "KCORE-IMAGE-1\n\0"
#define MAX_SEGMENTS 8
#define PIECE_FRAMES 256

struct header {
	char magic[16];
	struct kserv_boot boot;
	uint64_t frames, vcpus, segments;
	struct segment {
		uint64_t frame, frames;
	} segment[MAX_SEGMENTS];
};

static void load_segment(const char *path, FILE *file, struct segment rest)
{
	static uint8_t piece[PIECE_FRAMES][PAGE];
	uint64_t index = rest.frame - KCORE_RAM_FRAME;

	if (index >= shape.frames || rest.frames > shape.frames - index)
		die(EXIT_BAD_INPUT, "%s has a segment outside the guest's memory", path);
	for (uint64_t n; rest.frames; rest.frame += n, rest.frames -= n) {
		n = rest.frames < PIECE_FRAMES ? rest.frames : PIECE_FRAMES;
		if (fread(piece, PAGE, n, file) != n)
			die(EXIT_BAD_INPUT, "%s is cut short", path);
		hypervisor->load(rest.frame, n, piece);
	}
}

void image_load(const char *path, struct kserv_boot *boot)
{
	FILE *file = fopen(path, "re");
	struct header header;

	if (!file)
		die(EXIT_BAD_INPUT, "cannot open %s: %m", path);
	if (fread(&header, sizeof(header), 1, file) != 1 || memcmp(header.magic, MAGIC, sizeof(header.magic)) ||
	    header.segments > MAX_SEGMENTS || !header.vcpus || header.vcpus > KCORE_VCPUS ||
	    header.frames > KCORE_FRAMES || fseek(file, PAGE, SEEK_SET))
		die(EXIT_BAD_INPUT, "%s is not an image of version 1; `skvm kcore sign` makes one", path);
	shape.frames = header.frames;
	shape.vcpus = header.vcpus;
	memory = hypervisor->create(&shape);
	for (uint64_t i = 0; i < header.segments; i++)
		load_segment(path, file, header.segment[i]);
	fclose(file);
	*boot = header.boot;
}

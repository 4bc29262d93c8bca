/* What HACL* and the compiler need of a C library. */
#include <string.h>

void *memcpy(void *to, const void *from, size_t n)
{
	for (size_t i = 0; i < n; i++)
		((char *)to)[i] = ((const char *)from)[i];
	return to;
}

void *memset(void *to, int byte, size_t n)
{
	for (size_t i = 0; i < n; i++)
		((char *)to)[i] = byte;
	return to;
}

int memcmp(const void *a, const void *b, size_t n)
{
	for (const unsigned char *x = a, *y = b; n; n--, x++, y++)
		if (*x != *y)
			return *x - *y;
	return 0;
}

# Builds as Linux does: a compiler and an assembler for each file, and then one link.
objects := $(patsubst %.c,%.o,$(wildcard unit*.c))

all.o: $(objects)
	$(CC) -r -nostdlib -o $@ $^

%.o: %.c
	$(CC) -O2 -Wall -Wextra -Werror -MD -DENTRY=$* -c -o $@ $<

.PHONY: clean
clean:
	$(RM) *.o *.d

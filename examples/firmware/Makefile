# Firmware that owes tvmicro nothing but one folder. HOOKS=1 adds the optional reports of faults and hangs.
CFLAGS = -mcpu=cortex-m4 -mthumb -mfloat-abi=hard -mfpu=fpv4-sp-d16 -O2 -g -Wall -Wextra -Itvmicro -DHOOKS=$(HOOKS)
HOOKS = 0
SOURCES = startup.c main.c $(wildcard tvmicro/*.c)

firmware.elf: $(SOURCES) $(wildcard tvmicro/*.h) link.ld
	arm-none-eabi-gcc $(CFLAGS) $(SOURCES) -nostartfiles -Tlink.ld -lm -o $@

/* A 16450 UART, which sends at once and holds one byte of input. */
#include <linux/serial_reg.h>
#include <unistd.h>

#include "vmm.h"

struct uart uart;
static pthread_cond_t input_taken = PTHREAD_COND_INITIALIZER;

static uint8_t cause(void)
{
	if (uart.has_input && uart.interrupts & UART_IER_RDI)
		return UART_IIR_RDI;
	return !uart.empty_reported && uart.interrupts & UART_IER_THRI ? UART_IIR_THRI : UART_IIR_NO_INT;
}

static void signal_cause(void)
{
	if (cause() != UART_IIR_NO_INT)
		hypervisor->interrupt(UART_INTERRUPT);
}

static void write_register(uint64_t offset, uint8_t value)
{
	bool was_quiet = cause() == UART_IIR_NO_INT;

	switch (offset) {
	case UART_TX:
		(void)!write(STDOUT_FILENO, &value, 1);
		uart.empty_reported = false;
		break;
	case UART_IER:
		uart.interrupts = value & 15;
		uart.empty_reported = false;
		break;
	case UART_LCR: uart.line = value; break;
	case UART_MCR: uart.modem = value; break;
	case UART_SCR: uart.scratch = value; break;
	}
	if (was_quiet)
		signal_cause();
}

static uint8_t read_register(uint64_t offset)
{
	uint8_t why = cause();

	switch (offset) {
	case UART_RX:
		uart.has_input = false;
		pthread_cond_signal(&input_taken);
		return uart.input;
	case UART_IIR:
		uart.empty_reported |= why == UART_IIR_THRI;
		return why;
	case UART_IER: return uart.interrupts;
	case UART_LCR: return uart.line;
	case UART_MCR: return uart.modem;
	case UART_LSR: return UART_LSR_TEMT | UART_LSR_THRE | (uart.has_input ? UART_LSR_DR : 0);
	case UART_MSR: return UART_MSR_DCD | UART_MSR_DSR | UART_MSR_CTS;
	default: return uart.scratch;
	}
}

uint64_t uart_access(uint64_t offset, bool write, uint64_t value)
{
	if (uart.line & UART_LCR_DLAB && offset <= UART_DLM)
		return 0;
	if (!write)
		return read_register(offset);
	write_register(offset, value);
	return 0;
}

void *uart_read_input(void *unused)
{
	for (uint8_t byte; read(STDIN_FILENO, &byte, 1) == 1;) {
		pthread_mutex_lock(&devices);
		while (uart.has_input)
			pthread_cond_wait(&input_taken, &devices);
		uart.input = byte;
		uart.has_input = true;
		signal_cause();
		pthread_mutex_unlock(&devices);
	}
	return unused;
}

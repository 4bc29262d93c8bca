// SPDX-License-Identifier: GPL-2.0-only
/* A vCPU's thread. */
#include <asm/arch_timer.h>
#include <linux/hrtimer.h>
#include <linux/sched/signal.h>
#include <linux/uaccess.h>

#include "kserv.h"

void kserv_kick(struct kserv_vcpu *vcpu)
{
	struct task_struct *task;

	/* Pairs with the barriers in enter() and idle(): the thread sees the news, or is seen. */
	smp_mb();
	rcu_read_lock();
	task = rcu_dereference(vcpu->task);
	if (task && task != current && !wake_up_process(task))
		kick_process(task);
	rcu_read_unlock();
}

/* Sleeps until an interrupt, a signal, or a value of the counter. */
static void idle(struct kserv_vm *vm, struct kserv_vcpu *vcpu, u64 deadline)
{
	u64 now = __arch_counter_get_cntvct(), rate = arch_timer_get_cntfrq();
	ktime_t span;

	if (deadline <= now)
		return;
	span = DIV_ROUND_UP(min(deadline - now, rate) * NSEC_PER_SEC, rate);
	set_current_state(TASK_INTERRUPTIBLE);
	if (!kserv_deliverable(vm, vcpu))
		schedule_hrtimeout(&span, HRTIMER_MODE_REL);
	__set_current_state(TASK_RUNNING);
}

static void wait_for_start(struct kserv_vcpu *vcpu)
{
	set_current_state(TASK_INTERRUPTIBLE);
	if (!xchg(&vcpu->started, false))
		schedule();
	__set_current_state(TASK_RUNNING);
}

/* Interrupts are off from the last look at the news, so a kick after it ends the guest's turn. */
static void enter(struct kserv_vm *vm, unsigned int n, struct arm_smccc_res *exit)
{
	struct kserv_vcpu *vcpu = &vm->vcpu[n];
	u64 interrupts;

	local_irq_disable();
	if (need_resched() || signal_pending(current)) {
		local_irq_enable();
		exit->a0 = KCORE_EXIT_INTERRUPT;
		return;
	}
	smp_mb();
	interrupts = kserv_deliverable(vm, vcpu);
	if (interrupts)
		atomic64_andnot(interrupts, &vcpu->pending);
	smp_mb__after_atomic();
	arm_smccc_1_1_hvc(KCORE_VCPU_RUN, vm->id, n, vcpu->answer, interrupts, exit);
	if ((long)exit->a0 == KCORE_REFUSED)
		atomic64_or(interrupts, &vcpu->pending);
	local_irq_enable();
}

static int run_until_user(struct kserv_vm *vm, struct kserv_run *run)
{
	struct kserv_vcpu *vcpu = &vm->vcpu[run->vcpu];
	struct arm_smccc_res exit;
	int error = 0;

	while (!error) {
		cond_resched();
		if (signal_pending(current))
			return -EINTR;
		enter(vm, run->vcpu, &exit);
		switch ((long)exit.a0) {
		case KCORE_EXIT_INTERRUPT:
		case KCORE_EXIT_CPU_OFF:
			break;
		case KCORE_REFUSED:
			wait_for_start(vcpu);
			break;
		case KCORE_EXIT_IDLE:
			idle(vm, vcpu, exit.a1);
			break;
		case KCORE_EXIT_FAULT:
			error = kserv_fault(vm, exit.a1);
			break;
		case KCORE_EXIT_SGI:
			kserv_send_sgi(vm, run->vcpu, exit.a1);
			break;
		case KCORE_EXIT_CALL:
			vcpu->answer = KCORE_UNKNOWN;
			break;
		case KCORE_EXIT_CPU_ON:
			WRITE_ONCE(vm->vcpu[exit.a1].started, true);
			kserv_kick(&vm->vcpu[exit.a1]);
			break;
		case KCORE_EXIT_MMIO_READ:
		case KCORE_EXIT_MMIO_WRITE:
			vcpu->answer = exit.a3;
			if (kserv_gic_access(vm, exit.a1, exit.a0 == KCORE_EXIT_MMIO_WRITE, &vcpu->answer))
				break;
			fallthrough;
		default:
			*run = (struct kserv_run){ run->vcpu, exit.a0, exit.a1, exit.a2, exit.a3 };
			vcpu->answer_from_user = true;
			return 0;
		}
	}
	return error;
}

int kserv_run(struct kserv_vm *vm, struct kserv_run __user *user)
{
	struct kserv_vcpu *vcpu;
	struct kserv_run run;
	int error;

	if (copy_from_user(&run, user, sizeof(run)))
		return -EFAULT;
	if (run.vcpu >= vm->vcpu_count)
		return -EINVAL;
	vcpu = &vm->vcpu[run.vcpu];
	if (!mutex_trylock(&vcpu->running))
		return -EBUSY;
	if (vcpu->answer_from_user)
		vcpu->answer = run.value;
	vcpu->answer_from_user = false;
	rcu_assign_pointer(vcpu->task, current);
	error = run_until_user(vm, &run);
	RCU_INIT_POINTER(vcpu->task, NULL);
	mutex_unlock(&vcpu->running);
	return error ?: copy_to_user(user, &run, sizeof(run)) ? -EFAULT : 0;
}

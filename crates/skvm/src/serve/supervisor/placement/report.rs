//! The state, as the manager and the operator see it.

use skvm_control::placement::report::{self, Held, Report, Standing};
use skvm_control::placement::{Constraint, Situation};
use skvm_host::cpu::Cpu;
use skvm_host::mask::CpuMask;
use skvm_host::task::Role;

use super::rules::Rule;
use super::state::State;
use super::vm::Vm;
use super::{DeviceView, View};

impl State {
    pub fn view(&self, generation: u64) -> View {
        let Situation {
            usable,
            reserved,
            io_cores,
            vhost_cores,
            ..
        } = self.situation;
        let online = self.situation.online();
        let shared = |cpus: CpuMask| {
            cpus.avoiding(reserved)
                .avoiding(io_cores)
                .avoiding(vhost_cores)
        };
        let mut devices = vec![DeviceView::default(); self.devices.len()];
        let mut vcpu_threads = Vec::new();
        for ((vm, &node), throttled) in self.vms.iter().zip(&self.plan.nodes).zip(self.throttled())
        {
            for &device in &vm.devices {
                devices[device as usize] = DeviceView {
                    pid: Some(vm.pid()),
                    node,
                    throttled,
                };
            }
            let vcpus = vm
                .main
                .threads
                .iter()
                .filter(|(_, it)| it.role == Role::Vcpu);
            vcpu_threads.extend(vcpus.map(|(&tid, _)| (vm.pid(), tid)));
        }
        // A vCPU that could not be moved off an I/O core still gets little of it.
        let vcpu_cpus = match self.vms.iter().map(Vm::cpus).collect() {
            CpuMask::NONE => shared(online),
            cpus => cpus.avoiding(io_cores),
        };
        let ours = online.avoiding(CpuMask::ALL - usable);
        let lost = match self.failure {
            // No VM makes room for them any more.
            Some(_) => io_cores
                .iter()
                .rev()
                .skip(self.situation.min_io_cores)
                .collect(),
            None => self.plan.lost.iter().map(|&(cpu, _)| cpu).collect(),
        };
        View {
            spare: self.plan.spare.clone(),
            lost,
            vcpu_cpus: vcpu_cpus.len(),
            vcpu_threads,
            helper_cpus: shared(ours.avoiding(reserved).avoiding(CpuMask::ALL - self.home))
                .to_vec(),
            devices,
            generation,
            topology: self.situation.topology.clone(),
        }
    }

    pub fn report(&self) -> Report {
        let throttled = self.throttled();
        let vms = self.vms.iter().enumerate().map(|(at, vm)| {
            let devices = vm
                .devices
                .iter()
                .map(|&it| self.devices[it as usize].clone());
            let anywhere: CpuMask = vm.threads().map(|thread| thread.actual).collect();
            report::Vm {
                name: vm.name.clone(),
                pid: vm.pid(),
                devices: devices.filter(|name| !name.is_empty()).collect(),
                vcpus: vm.with_role(Role::Vcpu).count(),
                cpus: vm.cpus().to_vec(),
                pinned_cpus: self.plan.pinned[at].to_vec(),
                cpuset: vm.cpuset().map(CpuMask::to_vec),
                shared_io_cores: (anywhere & self.situation.io_cores).to_vec(),
                node: self.plan.nodes[at],
                vhost_workers: vm.with_role(Role::Vhost).count(),
                throttled: throttled[at],
                reason: vm.obstacle.as_ref().map(ToString::to_string),
            }
        });
        Report {
            scope: self.settings.scope,
            candidate_cpus: self.plan.spare.iter().map(|spare| spare.cpu).collect(),
            vhost_cpus: self.plan.vhost_cores.to_vec(),
            vms: vms.collect(),
            constraints: self.rules.iter().map(|rule| self.held(rule)).collect(),
            failure: self.failure.clone(),
        }
    }

    fn held(&self, rule: &Rule) -> Held {
        let held = rule.held();
        let (state, reason) = match held.constraint {
            _ if self.is_retired() => (Standing::Unmet, "placement has stopped"),
            Constraint::Reserve { cpu } if held.state == Standing::Met && self.occupies(cpu) => {
                (Standing::Waiting, "skvm's own threads have yet to leave it")
            }
            _ => return held,
        };
        let reason = Some(reason.to_owned());
        Held {
            state,
            reason,
            ..held
        }
    }

    /// Whether a thread of the daemon may run on `cpu`.
    pub fn occupies(&self, cpu: Cpu) -> bool {
        (self.occupied | self.situation.io_cores).contains(cpu)
    }
}

//! What a guest is made of.

use std::ffi::OsString;
use std::path::PathBuf;

use super::kernel::Kernel;
use super::{Accel, Error, Guest, Image};

/// The description of a guest. One description can be started again and again.
#[derive(Clone, Debug)]
#[must_use]
pub struct Spec {
    pub(super) name: String,
    pub(super) vcpus: u32,
    pub(super) memory_mib: u32,
    pub(super) kernel: Option<Kernel>,
    pub(super) modules: Vec<String>,
    pub(super) programs: Vec<PathBuf>,
    pub(super) copies: Vec<PathBuf>,
    pub(super) files: Vec<(PathBuf, Vec<u8>)>,
    pub(super) kernel_args: Vec<String>,
    pub(super) qemu_args: Vec<OsString>,
    pub(super) launcher: Vec<String>,
    /// A config file, and names in it.
    pub(super) devices: Option<(PathBuf, Vec<String>)>,
    pub(super) shared_memory: bool,
    pub(super) incoming: bool,
}

impl Spec {
    /// A guest with one vCPU, 256 MiB, the virtio drivers for NICs and disks, and no device.
    pub fn new(name: &str) -> Self {
        Self {
            name: name.to_owned(),
            vcpus: 1,
            memory_mib: 256,
            kernel: None,
            modules: ["virtio_pci", "virtio_net", "virtio_blk"]
                .map(String::from)
                .into(),
            programs: Vec::new(),
            copies: Vec::new(),
            files: Vec::new(),
            kernel_args: Vec::new(),
            qemu_args: Vec::new(),
            launcher: Vec::new(),
            devices: None,
            shared_memory: true,
            incoming: false,
        }
    }

    /// Attaches the NICs and disks of these `names` in a `config` file, with the very arguments
    /// that `skvm args` prints. The guest numbers them in this order, from `eth0` and `vda`.
    pub fn devices(mut self, config: impl Into<PathBuf>, names: &[&str]) -> Self {
        let names = names.iter().map(ToString::to_string).collect();
        self.devices = Some((config.into(), names));
        self
    }

    /// Leaves out the settings that share the guest's memory, as `skvm args --no-memory` does.
    pub fn no_shared_memory(mut self) -> Self {
        self.shared_memory = false;
        self
    }

    /// Makes it wait for QMP's `migrate-incoming`, rather than boot.
    pub fn incoming(mut self) -> Self {
        self.incoming = true;
        self.qemu_args(["-incoming", "defer"])
    }

    /// Sets the number of vCPUs.
    pub fn vcpus(mut self, vcpus: u32) -> Self {
        self.vcpus = vcpus;
        self
    }

    /// Sets the size of its memory. Its files live there too, and may take up half.
    pub fn memory_mib(mut self, mib: u32) -> Self {
        self.memory_mib = mib;
        self
    }

    /// Boots this kernel, rather than the one of [`Kernel::find`].
    pub fn kernel(mut self, kernel: Kernel) -> Self {
        self.kernel = Some(kernel);
        self
    }

    /// Loads a module at boot, after those that it needs: one of the kernel's by its name,
    /// or another by the path of its `.ko` file.
    pub fn module(mut self, module: &str) -> Self {
        self.modules.push(module.to_owned());
        self
    }

    /// Copies a program of the host's to `/bin`, with its shared libraries. If busybox has a
    /// command of the same name, call the program by its full path.
    pub fn program(mut self, program: impl Into<PathBuf>) -> Self {
        self.programs.push(program.into());
        self
    }

    /// Copies a file or a whole folder of the host's to the same path, with the shared libraries
    /// that any library in it loads.
    pub fn copy(mut self, path: impl Into<PathBuf>) -> Self {
        self.copies.push(path.into());
        self
    }

    /// Adds an executable file at an absolute path.
    pub fn file(mut self, path: impl Into<PathBuf>, contents: impl Into<Vec<u8>>) -> Self {
        self.files.push((path.into(), contents.into()));
        self
    }

    /// Adds a word to the kernel's command line.
    pub fn kernel_arg(mut self, word: &str) -> Self {
        self.kernel_args.push(word.to_owned());
        self
    }

    /// Adds arguments for QEMU. They come last, so a `-cpu` among them wins.
    pub fn qemu_args(mut self, args: impl IntoIterator<Item = impl Into<OsString>>) -> Self {
        self.qemu_args.extend(args.into_iter().map(Into::into));
        self
    }

    /// Starts QEMU through this program and its arguments, which must end by becoming it, as
    /// `nsenter` does.
    pub fn launcher(mut self, words: Vec<String>) -> Self {
        self.launcher = words;
        self
    }

    pub(super) fn chosen_kernel(&self) -> Result<Kernel, Error> {
        self.kernel.clone().map_or_else(Kernel::find, Ok)
    }

    /// Starts QEMU, and returns while the guest boots, so that several can boot at once.
    pub fn start(&self) -> Result<Guest, Error> {
        Guest::start(self, Accel::detect()?)
    }

    /// Builds the guest's files, for someone else to start.
    pub fn image(&self) -> Result<Image, Error> {
        Image::build(self)
    }
}

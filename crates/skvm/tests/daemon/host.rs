//! A daemon with a config of the test's choosing, and guests on it.

use std::fs::File;
use std::ops::{Deref, DerefMut};
use std::path::{Path, PathBuf};
use std::process::Command;

use skvm_control::status::{Device, State};
use skvm_rig::daemon::Daemon;
use skvm_rig::front::frame::Mac;
use skvm_rig::front::nic::ReceiveBuffers;
use skvm_rig::front::{Disk, Nic, Options, feature};
use tempfile::TempDir;

pub const SKVM: &str = env!("CARGO_BIN_EXE_skvm");
/// The size of the images that [`Setup::disk`] makes.
pub const IMAGE_LEN: u64 = 8 << 20;
/// The numbers of I/O cores that stand for the two modes.
pub const MODES: [usize; 2] = [0, 1];
/// The features that stand for the two layouts.
pub const LAYOUTS: [u64; 2] = [0, feature::PACKED];

/// The address of the NIC called `name`, or of a station that a test makes up.
pub fn mac(name: &str) -> Mac {
    let mix = |hash: u32, byte| hash.wrapping_mul(131).wrapping_add(u32::from(byte));
    let [a, b, c, d] = name.bytes().fold(0, mix).to_be_bytes();
    [0x52, 0x54, a, b, c, d]
}

/// The same, as a config and `ip` write it.
pub fn mac_text(name: &str) -> String {
    mac(name).map(|byte| format!("{byte:02x}")).join(":")
}

/// A folder on a real file system, which `/tmp` often is not.
pub fn scratch() -> TempDir {
    tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap()
}

/// Makes a sparse file of [`IMAGE_LEN`] bytes.
pub fn create_image(path: &Path) {
    File::create(path).unwrap().set_len(IMAGE_LEN).unwrap();
}

/// A config in the making. Each `keys` is further lines of TOML.
pub struct Setup {
    config: String,
    images: TempDir,
}

impl Setup {
    /// With one I/O core.
    pub fn new() -> Self {
        Self::with_cores(1, "")
    }

    pub fn with_cores(count: usize, keys: &str) -> Self {
        Self::managed(count, count, keys)
    }

    pub fn managed(min: usize, max: usize, keys: &str) -> Self {
        let cpus = skvm_host::cpu::allowed().unwrap();
        let pool = skvm_host::cpu::format_list(&cpus);
        Self {
            config: format!("[cores]\npool = '{pool}'\nmin = {min}\nmax = {max}\n{keys}\n"),
            images: scratch(),
        }
    }

    pub fn top_level(mut self, keys: &str) -> Self {
        self.config.insert_str(0, &format!("{keys}\n"));
        self
    }

    /// Adds a whole table, with its header.
    #[allow(dead_code, reason = "only the tests of vRDMA use it")]
    pub fn section(mut self, toml: &str) -> Self {
        self.config += toml;
        self
    }

    pub fn switch(self, name: &str, keys: &str) -> Self {
        self.table("switch", name, keys)
    }

    pub fn net(self, name: &str, keys: &str) -> Self {
        self.table("net", name, &format!("mac = '{}'\n{keys}", mac_text(name)))
    }

    pub fn nets(self, names: &[&str]) -> Self {
        names.iter().fold(self, |setup, name| setup.net(name, ""))
    }

    /// A disk on an empty image of its own.
    pub fn disk(self, name: &str, keys: &str) -> Self {
        let image = self.images.path().join(name);
        create_image(&image);
        self.disk_at(name, &image, keys)
    }

    /// The same, through the page cache, for tests that are not about storage.
    pub fn cached_disk(self, name: &str) -> Self {
        self.disk(name, "direct = false")
    }

    pub fn disk_at(self, name: &str, path: &Path, keys: &str) -> Self {
        self.table("disk", name, &format!("path = {path:?}\n{keys}"))
    }

    pub fn start(self) -> Host {
        self.start_with(Command::new(SKVM))
    }

    /// The same, through a command that ends in the program.
    pub fn start_with(self, skvm: Command) -> Host {
        Host {
            daemon: Daemon::start_with(skvm, &self.config).unwrap(),
            images: self.images,
        }
    }

    pub fn table(mut self, kind: &str, name: &str, keys: &str) -> Self {
        self.config += &format!("[[{kind}]]\nname = '{name}'\n{keys}\n");
        self
    }
}

/// A running daemon, whose methods panic rather than fail.
pub struct Host {
    daemon: Daemon,
    images: TempDir,
}

impl Host {
    pub fn image(&self, name: &str) -> PathBuf {
        self.images.path().join(name)
    }

    #[track_caller]
    pub fn nic(&self, name: &str, features: u64) -> Guest {
        self.nic_with(name, &Options::with(features), ReceiveBuffers::default())
    }

    #[track_caller]
    pub fn nic_with(&self, name: &str, options: &Options, buffers: ReceiveBuffers) -> Guest {
        let mut guest = self.unstarted_nic(name, options, buffers);
        guest.start().unwrap();
        guest
    }

    #[track_caller]
    pub fn unstarted_nic(&self, name: &str, options: &Options, buffers: ReceiveBuffers) -> Guest {
        Guest::new(
            name,
            Nic::open(&self.socket(name), options, buffers).unwrap(),
        )
    }

    /// With a write cache, as every real driver has.
    #[track_caller]
    pub fn disk(&self, name: &str, features: u64) -> Disk {
        self.disk_with(name, &Options::with(features | feature::FLUSH))
    }

    #[track_caller]
    pub fn disk_with(&self, name: &str, options: &Options) -> Disk {
        Disk::connect(&self.socket(name), options).unwrap()
    }

    #[track_caller]
    pub fn counter(&self, name: &str, counter: &str) -> u64 {
        self.device(name).unwrap().counters[counter]
    }

    /// Waits for counters to reach these values, and fails if they have gone beyond.
    #[track_caller]
    pub fn expect_counters(&self, name: &str, expected: &[(&str, u64)]) {
        for &(counter, value) in expected {
            let device = self.wait_for(name, |device| device.counters[counter] >= value);
            let device = device.unwrap_or_else(|error| panic!("{counter} < {value}: {error}"));
            assert_eq!(device.counters[counter], value, "{counter} of {device:?}");
        }
    }

    #[track_caller]
    pub fn expect_state(&self, name: &str, state: State) -> Device {
        self.wait_for(name, |device| device.state == state).unwrap()
    }

    /// Waits for the device to fail, and returns the reason, which must have `words` in it.
    #[track_caller]
    pub fn expect_failure(&self, name: &str, words: &str) -> String {
        let reason = self.expect_state(name, State::Failed).reason.unwrap();
        assert!(reason.contains(words), "no {words:?} in {reason:?}");
        reason
    }
}

impl Deref for Host {
    type Target = Daemon;

    fn deref(&self) -> &Daemon {
        &self.daemon
    }
}

impl DerefMut for Host {
    fn deref_mut(&mut self) -> &mut Daemon {
        &mut self.daemon
    }
}

/// A NIC that knows its address.
pub struct Guest {
    nic: Nic,
    pub mac: Mac,
}

impl Guest {
    pub fn new(name: &str, nic: Nic) -> Self {
        let mac = mac(name);
        Self { nic, mac }
    }

    /// Sends a frame, and waits until the switch has dealt with it.
    #[track_caller]
    pub fn transmit(&mut self, frame: &[u8]) {
        self.send(frame).unwrap();
        self.flush().unwrap();
    }

    /// Takes all the frames that have arrived.
    #[track_caller]
    pub fn arrived(&mut self) -> Vec<Vec<u8>> {
        let received = std::iter::from_fn(|| self.try_receive().unwrap());
        received.map(|received| received.frame).collect()
    }

    #[track_caller]
    pub fn expect(&mut self, frame: &[u8]) {
        assert_eq!(self.receive().unwrap().frame, frame);
    }

    #[track_caller]
    pub fn expect_nothing(&mut self) {
        assert_eq!(self.arrived(), Vec::<Vec<u8>>::new());
    }
}

impl Deref for Guest {
    type Target = Nic;

    fn deref(&self) -> &Nic {
        &self.nic
    }
}

impl DerefMut for Guest {
    fn deref_mut(&mut self) -> &mut Nic {
        &mut self.nic
    }
}

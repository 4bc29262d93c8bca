//! The `--config` option, which most commands share.

use std::path::PathBuf;

use skvm_control::config::Config;

use crate::failure::Failure;
use crate::output;

/// Where the config is.
#[derive(clap::Args)]
pub struct ConfigFile {
    /// The config file, in TOML
    #[arg(
        short = 'c',
        long = "config",
        value_name = "FILE",
        default_value = "/etc/skvm/skvm.toml"
    )]
    pub path: PathBuf,
}

impl ConfigFile {
    /// Reads and checks it.
    pub fn load(&self) -> Result<Config, Failure> {
        Ok(Config::load(&self.path)?)
    }

    /// Where its daemon answers. One that runs is found in spite of a mistake that has been made
    /// in the config since.
    pub fn control_socket(&self) -> Result<PathBuf, Failure> {
        let mistake = match self.load() {
            Ok(config) => return Ok(config.control_socket()),
            Err(mistake) => mistake,
        };
        let Some(socket) = Config::salvage_control_socket(&self.path).filter(|it| it.exists())
        else {
            return Err(mistake);
        };
        output::tell(format_args!("warning: {mistake}"));
        Ok(socket)
    }
}

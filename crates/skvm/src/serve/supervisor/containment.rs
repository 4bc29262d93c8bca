//! Keeps a bug in the manager or in placement from passing unnoticed, or from taking the guests'
//! I/O with it.

use std::cell::{Cell, RefCell};
use std::panic::{self, AssertUnwindSafe};
use std::path::PathBuf;
use std::sync::{LazyLock, Once};
use std::time::Duration;
use std::{env, fs, thread};

thread_local! {
    static IS_CONTAINED: Cell<bool> = const { Cell::new(false) };
    static CAUSE: RefCell<String> = const { RefCell::new(String::new()) };
}

/// Runs `work`. If that panics, nothing is printed, and the error is one line for the caller to log.
pub(super) fn contain<T>(work: impl FnOnce() -> T) -> Result<T, String> {
    static HOOK: Once = Once::new();
    HOOK.call_once(|| {
        let print = panic::take_hook();
        panic::set_hook(Box::new(move |panic| match IS_CONTAINED.get() {
            true => CAUSE.set(panic.to_string().replace('\n', " ")),
            false => print(panic),
        }));
    });
    let was_contained = IS_CONTAINED.replace(true);
    let outcome = panic::catch_unwind(AssertUnwindSafe(work));
    IS_CONTAINED.set(was_contained);
    outcome.map_err(|_| format!("it {}; restart skvm, and report this bug", CAUSE.take()))
}

/// Panics if a test has laid the wire `name`.
pub(super) fn tripwire(name: &str) {
    assert!(wire(name).is_none(), "tripped");
}

/// Waits for as long as a test leaves the wire `name`, and tells it so by writing to that.
pub(super) fn holdpoint(name: &str) {
    if let Some(path) = wire(name) {
        let _ = fs::write(&path, "held");
        while path.exists() {
            thread::sleep(Duration::from_millis(1));
        }
    }
}

/// In a debug build, the file `name` in the folder `$SKVM_TRIPWIRES`, if it is there.
fn wire(name: &str) -> Option<PathBuf> {
    static FOLDER: LazyLock<Option<PathBuf>> =
        LazyLock::new(|| env::var_os("SKVM_TRIPWIRES").map(PathBuf::from));
    let folder = FOLDER.as_ref().filter(|_| cfg!(debug_assertions))?;
    Some(folder.join(name)).filter(|path| path.exists())
}

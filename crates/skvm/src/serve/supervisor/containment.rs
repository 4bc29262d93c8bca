//! Keeps a bug in the manager or in placement from passing unnoticed, or from taking the guests'
//! I/O with it.

use std::cell::{Cell, RefCell};
use std::panic::{self, AssertUnwindSafe};
use std::path::PathBuf;
use std::sync::{LazyLock, Once};
use std::{env, fs};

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

/// In a debug build, panics if a test has put the file `name` into the folder `$SKVM_TRIPWIRES`.
pub(super) fn tripwire(name: &str) {
    static FOLDER: LazyLock<Option<PathBuf>> =
        LazyLock::new(|| env::var_os("SKVM_TRIPWIRES").map(PathBuf::from));
    if cfg!(debug_assertions)
        && let Some(folder) = &*FOLDER
    {
        assert!(fs::metadata(folder.join(name)).is_err(), "tripped");
    }
}

//! libibverbs, loaded when it is needed, so that skvm runs on hosts that lack it.

use std::ffi::{CStr, c_char, c_int, c_uint, c_void};
use std::{io, mem};

use super::abi::{Channel, Context, GidEntry, Mr, Opaque, PortAttr, Qp, QpAttr, QpInitAttr};

macro_rules! functions {
    ($($name:ident($($argument:ty),*) $(-> $result:ty)?;)*) => {
        /// Its functions. It is never unloaded.
        pub(super) struct Library {
            $(pub $name: unsafe extern "C" fn($($argument),*) $(-> $result)?),*
        }

        impl Library {
            pub fn load() -> io::Result<Self> {
                let library = open()?;
                Ok(Self {
                    $($name: {
                        type Function = unsafe extern "C" fn($($argument),*) $(-> $result)?;
                        let address = find(library, concat!(stringify!($name), "\0"))?;
                        // SAFETY: that is its type in verbs.h.
                        unsafe { mem::transmute::<Opaque, Function>(address) }
                    }),*
                })
            }
        }
    };
}

functions! {
    ibv_get_device_list(*mut c_int) -> *mut Opaque;
    ibv_get_device_name(Opaque) -> *const c_char;
    ibv_open_device(Opaque) -> *mut Context;
    ibv_close_device(*mut Context) -> c_int;
    ibv_query_port(*mut Context, u8, *mut PortAttr) -> c_int;
    _ibv_query_gid_table(*mut Context, *mut GidEntry, usize, u32, usize) -> isize;
    ibv_alloc_pd(*mut Context) -> Opaque;
    ibv_reg_mr(Opaque, *mut c_void, usize, c_int) -> *mut Mr;
    ibv_create_comp_channel(*mut Context) -> *mut Channel;
    ibv_create_cq(*mut Context, c_int, Opaque, *mut Channel, c_int) -> Opaque;
    ibv_get_cq_event(*mut Channel, *mut Opaque, *mut Opaque) -> c_int;
    ibv_ack_cq_events(Opaque, c_uint);
    ibv_create_qp(Opaque, *mut QpInitAttr) -> *mut Qp;
    ibv_modify_qp(*mut Qp, *mut QpAttr, c_int) -> c_int;
    ibv_wc_status_str(u32) -> *const c_char;
}

fn open() -> io::Result<Opaque> {
    // SAFETY: the name is a C string, and the library's constructors ask nothing of us.
    let library = unsafe { libc::dlopen(c"libibverbs.so.1".as_ptr(), libc::RTLD_NOW) };
    let absent = || io::Error::other("no libibverbs; install libibverbs1 and ibverbs-providers");
    (!library.is_null()).then_some(library).ok_or_else(absent)
}

fn find(library: Opaque, name: &str) -> io::Result<Opaque> {
    let name = CStr::from_bytes_with_nul(name.as_bytes()).map_err(io::Error::other)?;
    // SAFETY: `library` is from `dlopen`.
    let address = unsafe { libc::dlsym(library, name.as_ptr()) };
    let old = || io::Error::other(format!("libibverbs lacks {name:?}; upgrade rdma-core"));
    (!address.is_null()).then_some(address).ok_or_else(old)
}

/// `object`, which the library has just made, or why it could not do `what`.
pub(super) fn made<T>(what: &str, object: *mut T) -> io::Result<*mut T> {
    match object.is_null() {
        true => Err(failure(what, io::Error::last_os_error())),
        false => Ok(object),
    }
}

/// The same for a function that returns 0, an error's number, or -1.
pub(super) fn done(what: &str, code: c_int) -> io::Result<()> {
    match code {
        0 => Ok(()),
        -1 => Err(failure(what, io::Error::last_os_error())),
        _ => Err(failure(what, io::Error::from_raw_os_error(code.abs()))),
    }
}

fn failure(what: &str, error: io::Error) -> io::Error {
    io::Error::other(format!("cannot {what}: {error}"))
}

#[test]
fn the_distributions_library_has_every_function() {
    Library::load().map(drop).unwrap();
}

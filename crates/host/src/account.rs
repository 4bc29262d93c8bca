//! Users and groups, wherever the C library looks for them.

use std::ffi::{CString, c_char, c_int};
use std::mem::MaybeUninit;
use std::{io, ptr};

use serde::{Deserialize, Serialize};

/// A user, and its primary group.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct User {
    /// Its id.
    pub uid: u32,
    /// Its group's.
    pub gid: u32,
}

impl User {
    /// The user nobody.
    pub const NOBODY: Self = Self::numbered(65534);

    /// One that needs no account, with the group of the same number.
    pub const fn numbered(id: u32) -> Self {
        Self { uid: id, gid: id }
    }
}

/// The user called `name`.
pub fn user(name: &str) -> io::Result<Option<User>> {
    look_up(name, libc::getpwnam_r, |user| User {
        uid: user.pw_uid,
        gid: user.pw_gid,
    })
}

/// The id of the group called `name`.
pub fn group(name: &str) -> io::Result<Option<u32>> {
    look_up(name, libc::getgrnam_r, |group| group.gr_gid)
}

type Search<E> =
    unsafe extern "C" fn(*const c_char, *mut E, *mut c_char, usize, *mut *mut E) -> c_int;

fn look_up<E, T>(name: &str, search: Search<E>, read: fn(&E) -> T) -> io::Result<Option<T>> {
    let Ok(name) = CString::new(name) else {
        return Ok(None);
    };
    let mut strings = vec![0; 4096];
    loop {
        let (mut entry, mut found) = (MaybeUninit::uninit(), ptr::null_mut());
        let (room, len) = (strings.as_mut_ptr(), strings.len());
        // SAFETY: `name` ends in a NUL, the other pointers are to live and writable
        // memory, and the length is that of `strings`.
        match unsafe { search(name.as_ptr(), entry.as_mut_ptr(), room, len, &mut found) } {
            // SAFETY: `found` is null, or points to `entry`, which has been filled in.
            0 => return Ok(unsafe { found.as_ref() }.map(read)),
            libc::ENOENT | libc::ESRCH => return Ok(None),
            // The names of all of a group's members must fit too.
            libc::ERANGE => strings.resize(2 * len, 0),
            error => return Err(io::Error::from_raw_os_error(error)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn users_and_groups_are_found_by_name() {
        assert_eq!(group("root").unwrap(), Some(0));
        assert_eq!(user("root").unwrap(), Some(User::numbered(0)));
        assert_eq!(user("skvm-no-such-user").unwrap(), None);
        assert_eq!(group("ro\0ot").unwrap(), None);
    }
}

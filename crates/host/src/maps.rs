//! Another process's memory map.

use std::fs::File;
use std::io::{BufRead, BufReader, Read, Seek};
use std::os::fd::BorrowedFd;

/// How much of a memory map is read. QEMU's is some tens of kilobytes.
const MAX_MAP_LEN: u64 = 8 << 20;

/// Whether the process of `maps` has a private mapping of `file` at `address`.
pub fn is_mapped_privately(mut maps: &File, address: u64, file: BorrowedFd<'_>) -> bool {
    let (Ok(stat), Ok(())) = (rustix::fs::fstat(file), maps.rewind()) else {
        return false;
    };
    let mut lines = BufReader::new(maps.take(MAX_MAP_LEN))
        .split(b'\n')
        .map_while(Result::ok);
    lines.find_map(|line| is_private(&String::from_utf8_lossy(&line), address, stat.st_ino))
        == Some(true)
}

/// A line is: `start-end permissions offset device inode path`. `None` if it lies below `address`.
/// They come in rising order, so the first that does not has the answer.
fn is_private(line: &str, address: u64, inode: u64) -> Option<bool> {
    let mut fields = line.split_ascii_whitespace();
    let (start, end) = fields.next()?.split_once('-')?;
    let range = u64::from_str_radix(start, 16).ok()?..u64::from_str_radix(end, 16).ok()?;
    if range.end <= address {
        return None;
    }
    let private = fields.next()?.ends_with('p');
    Some(range.contains(&address) && private && fields.nth(2)?.parse() == Ok(inode))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_private_mapping_of_the_same_file_at_the_address_counts() {
        let line = |permissions| {
            format!(
                "7f0000000000-7f0010000000 {permissions} 00000000 00:01 4711   /memfd:a b (deleted)"
            )
        };
        assert_eq!(
            is_private(&line("rw-p"), 0x7f00_0000_1000, 4711),
            Some(true)
        );
        assert_eq!(
            is_private(&line("rw-s"), 0x7f00_0000_1000, 4711),
            Some(false)
        );
        assert_eq!(
            is_private(&line("rw-p"), 0x7eff_ffff_ffff, 4711),
            Some(false)
        );
        assert_eq!(is_private(&line("rw-p"), 0x7f00_1000_0000, 4711), None);
        assert_eq!(
            is_private(&line("rw-p"), 0x7f00_0000_1000, 4712),
            Some(false)
        );
        assert_eq!(is_private("", 0, 0), None);
    }
}

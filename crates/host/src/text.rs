//! Files of text, in the encodings that editors save.

/// The text up to the first bad byte, and whether that is all of it.
pub fn decode(bytes: &[u8]) -> (String, bool) {
    // Our formats start with an ASCII character, so a zero byte gives UTF-16 away even without a mark.
    let unit = match bytes {
        [0xff, 0xfe, ..] | [_, 0, ..] => u16::from_le_bytes,
        [0xfe, 0xff, ..] | [0, _, ..] => u16::from_be_bytes,
        _ => {
            let valid = bytes.utf8_chunks().next().map_or("", |chunk| chunk.valid());
            return (valid.to_owned(), valid.len() == bytes.len());
        }
    };
    let units = bytes.as_chunks().0.iter().copied().map(unit);
    let text: String = char::decode_utf16(units).map_while(Result::ok).collect();
    let complete = text.encode_utf16().count() * 2 == bytes.len();
    (text, complete)
}

/// All of the text, with Unix line ends and no byte-order mark. A byte that is not UTF-8 is taken
/// for Latin-1, so that a description in it hides nothing else.
pub fn tidy(bytes: &[u8]) -> String {
    let text = match decode(bytes) {
        (text, true) => text,
        (_, false) => (bytes.utf8_chunks())
            .flat_map(|it| (it.valid().chars()).chain(it.invalid().iter().map(|&it| it.into())))
            .collect(),
    };
    let text = text.trim_start_matches('\u{feff}');
    text.replace("\r\n", "\n").replace('\r', "\n")
}

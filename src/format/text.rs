//! Untrusted text as output that cannot control a terminal.

/// One line of at most `max_bytes`, for text from Flink, an annotation or a user's file.
pub fn sanitize_text(text: &str, max_bytes: usize) -> String {
    text[..text.floor_char_boundary(max_bytes)].replace(is_formatting, " ")
}

/// Control characters, line separators, bidirectional marks, and characters that YAML must escape.
pub fn is_formatting(c: char) -> bool {
    c.is_control()
        || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
        || matches!(c, '\u{feff}' | '\u{fffe}' | '\u{ffff}')
}

/// Compact JSON with every formatting character escaped. `serde_json` escapes only C0 controls.
pub fn serialize_printable_json(value: &impl serde::Serialize) -> serde_json::Result<String> {
    let mut json = String::new();
    for character in serde_json::to_string(value)?.chars() {
        match is_formatting(character) {
            true => json += &format!("\\u{:04x}", u32::from(character)),
            false => json.push(character),
        }
    }
    Ok(json)
}

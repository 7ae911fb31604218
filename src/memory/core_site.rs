//! Hadoop's `core-site.xml`, the only source from which ORC reads all of its memory settings.

use std::collections::{BTreeMap, HashMap};

use quick_xml::{Reader, events::Event};

use super::orc::{OrcSettings, POOL, ROWS, STRIPE};

/// ORC falls back to these deprecated keys.
const DEPRECATED_KEYS: [(&str, &str); 2] =
    [(POOL, "hive.exec.orc.memory.pool"), (STRIPE, "hive.exec.orc.default.stripe.size")];

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum CoreSiteError {
    #[error("it is not well-formed XML: {0}")]
    Malformed(String),
    #[error("it has no <configuration> element")]
    NoConfiguration,
    #[error("its {0} is not a number that ORC accepts")]
    BadValue(&'static str),
    #[error("it makes {0} final, so that no later entry can change it")]
    Final(String),
}

/// The text of a file, which is only appended to.
#[derive(Debug)]
pub struct CoreSite<'a> {
    /// Up to the end of the last property, and from the closing tag on.
    head: String,
    tail: &'a str,
    /// Each property's value, and whether it is final.
    properties: HashMap<String, (String, bool)>,
}

impl<'a> CoreSite<'a> {
    pub const EMPTY: &'static str = "<configuration>\n</configuration>\n";

    pub fn parse(text: &'a str) -> Result<Self, CoreSiteError> {
        let text = text.trim_start_matches('\u{feff}');
        let malformed = |offset: u64, error: quick_xml::Error| {
            let line = 1 + text.bytes().take(offset as usize).filter(|&byte| byte == b'\n').count();
            CoreSiteError::Malformed(format!("line {line}: {error}"))
        };
        let (mut reader, mut depth) = (Reader::from_str(text), 0_usize);
        reader.config_mut().expand_empty_elements = true;
        let (mut properties, mut fields) = (HashMap::new(), HashMap::<String, String>::new());
        let (mut field, mut root_end, mut closing_offset) = (None, 0, None);
        loop {
            let before = reader.buffer_position() as usize;
            match reader.read_event().map_err(|error| malformed(reader.error_position(), error))? {
                Event::Start(tag) => {
                    let name = tag.local_name().into_inner().to_owned();
                    depth += 1;
                    if depth == 1 && (name != "configuration" || closing_offset.is_some()) {
                        return Err(CoreSiteError::NoConfiguration);
                    } else if depth == 1 {
                        root_end = reader.buffer_position() as usize;
                    } else if name == "property" {
                        let written = tag.attributes().flatten();

                        fields = written.map(|a| (a.key.0.into(), a.value.into())).collect();
                    }
                    field = Some(name);
                }
                Event::Text(part) => append_text(&mut fields, &field, &part),
                Event::CData(part) => append_text(&mut fields, &field, &part),
                Event::End(tag) => {
                    (depth, field) = (depth - 1, None);
                    if tag.local_name().into_inner() == "property" {
                        let take = |key| fields.remove(key).unwrap_or_default();
                        let [name, value, is_final] = ["name", "value", "final"].map(take);
                        let entry: &mut (String, bool) =
                            properties.entry(name.trim().into()).or_default();
                        if !entry.1 {
                            *entry = (value.trim().into(), is_final.trim() == "true");
                        }
                    } else if depth == 0 {
                        closing_offset = Some(before);
                    }
                }
                Event::Eof => break,
                _ => {}
            }
        }
        match closing_offset {
            Some(_) if text[..root_end].ends_with("/>") => {
                let head = format!("{}>\n", &text[..root_end - 2]);
                Ok(Self { head, tail: "</configuration>\n", properties })
            }
            Some(offset) => {
                Ok(Self { head: text[..offset].into(), tail: &text[offset..], properties })
            }
            None if depth > 0 => Err(CoreSiteError::Malformed("it ends inside an element".into())),
            None => Err(CoreSiteError::NoConfiguration),
        }
    }

    /// The settings that ORC reads from the file.
    pub fn read_settings(&self) -> Result<OrcSettings, CoreSiteError> {
        let number = |key: &'static str, default: f64, max: f64| {
            let old = DEPRECATED_KEYS.iter().filter(|(new, _)| *new == key).map(|(_, old)| *old);
            let mut values =
                [key].into_iter().chain(old).filter_map(|key| self.properties.get(key));
            let Some((text, _)) = values.find(|(text, _)| !text.is_empty()) else {
                return Ok(default);
            };
            let number = text.parse().ok().filter(|&number| number > 0.0 && number <= max);
            number.ok_or(CoreSiteError::BadValue(key))
        };
        let defaults = OrcSettings::default();
        Ok(OrcSettings {
            rows: number(ROWS, defaults.rows.into(), 10_000.0)?.ceil() as u32,
            pool: number(POOL, defaults.pool, 1.0)?,
            stripe: number(STRIPE, defaults.stripe as f64, 1e15)? as u64,
        })
    }

    /// The file with `settings` appended, which take precedence over any earlier entry.
    pub fn append_settings(&self, settings: OrcSettings) -> Result<String, CoreSiteError> {
        let (own, mut text): (BTreeMap<_, _>, _) =
            (self.read_settings()?.to_properties(), self.head.clone());
        for (name, value) in settings.to_properties() {
            if self.properties.get(&name).is_some_and(|(_, is_final)| *is_final)
                && own[&name] != value
            {
                return Err(CoreSiteError::Final(name));
            }
            text += &format!("  <property><name>{name}</name><value>{value}</value></property>\n");
        }
        Ok(text + self.tail)
    }
}

fn append_text(fields: &mut HashMap<String, String>, field: &Option<String>, text: &str) {
    if let Some(field) = field {
        *fields.entry(field.clone()).or_default() += text;
    }
}

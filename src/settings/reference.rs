//! The generated pages: `docs/settings.md` and `docs/builtin-options.md`.

use super::field::SettingType;
use super::table::{BuiltInLeniency, Setting, TABLE};

pub fn render_reference_page() -> String {
    let mut page = String::from(include_str!("reference_intro.md"));
    page += "\n| Key | Default | Accepts | Meaning |\n|---|---|---|---|\n";
    for setting in TABLE.iter().filter(|setting| !matches!(setting.field, SettingType::NoteOnly(_)))
    {
        let Setting { key, field, description: meaning, .. } = setting;
        let (default, accepts, old) = (
            format_default(setting.default),
            field.describe_valid_values(),
            format_old_names(setting),
        );
        page += &format!("| `{key}` | {default} | {accepts} | {meaning}{old} |\n");
    }
    page
}

pub fn render_built_in_page() -> String {
    let mut honoured = String::from(
        "\n## Honoured\n\n| Option | Built-in default | Tidemark's default | In Tidemark |\n\
         |---|---|---|---|\n",
    );
    let mut noted = String::from(
        "\n## Reported in a note\n\n| Option | It is | In Tidemark |\n|---|---|---|\n",
    );
    for setting in TABLE {
        let Setting { key, description: meaning, .. } = setting;
        if let SettingType::NoteOnly(kind) = setting.field {
            noted += &format!("| `{key}` | {kind} | {meaning} |\n");
        } else if let Some((built_in_default, leniency)) = setting.built_in {
            let (built_in_default, default, old) = (
                format_default(built_in_default),
                format_default(setting.default),
                format_old_names(setting),
            );
            let fallback = match leniency {
                BuiltInLeniency::Anything(_, reason, _) => format!(" {reason}."),
                _ => String::new(),
            };
            honoured += &format!(
                "| `{key}` | {built_in_default} | {default} | {meaning}{fallback}{old} |\n"
            );
        }
    }
    [include_str!("built_in_intro.md"), &honoured, &noted].concat()
}

fn format_default(default: Option<&str>) -> String {
    default.map_or("unset".into(), |value| format!("`{value}`"))
}

fn format_old_names(setting: &Setting) -> String {
    setting.old_names.iter().map(|name| format!(" Old name: `{name}`.")).collect()
}

//! From a type's JSON Schema to the subset that Kubernetes accepts.

use schemars::JsonSchema;
use schemars::generate::SchemaSettings;
use schemars::transform::RecursiveTransform;
use serde_json::{Map, Value, json};

pub fn schema_of<T: JsonSchema>() -> Value {
    let settings = SchemaSettings::draft2020_12().with(|settings| {
        settings.inline_subschemas = true;
        settings.meta_schema = None;
    });
    let each = |schema: &mut schemars::Schema| reshape(schema.ensure_object());
    let settings = settings.with_transform(RecursiveTransform(each));
    settings.into_generator().into_root_schema_for::<T>().to_value()
}

fn reshape(schema: &mut Map<String, Value>) {
    flatten_choices(schema);
    // The API server drops a null, which then reads as a field that was left out.
    if let Some(Value::Array(types)) = schema.get("type") {
        let only = types.iter().find(|name| *name != "null").cloned();
        schema.insert("type".into(), only.into());
    }
    if let Some(Value::Array(values)) = schema.get_mut("enum") {
        values.retain(|value| !value.is_null());
    }
    if let Some(Value::String(text)) = schema.get_mut("description") {
        *text = text.replace('\n', " ");
    }
    if schema.get("format").is_some_and(|format| format == "uint32") {
        schema.entry("maximum").or_insert(u32::MAX.into());
    }
    schema.retain(|keyword, value| match keyword.as_str() {
        // A default would be written into every App, and could then never change.
        "title" | "default" => false,
        "format" => value == "date-time",
        // Unknown fields are the API server's to refuse or prune.
        "additionalProperties" => value.is_object(),
        _ => true,
    });
}

/// Replaces `anyOf` and `oneOf`, since a structural schema has exactly one type for each field.
fn flatten_choices(schema: &mut Map<String, Value>) {
    while let Some(Value::Array(mut choices)) =
        schema.remove("anyOf").or_else(|| schema.remove("oneOf"))
    {
        choices.retain(|choice| choice["type"] != "null");
        let all =
            |keyword| choices.iter().map(|choice| choice[keyword].clone()).collect::<Vec<_>>();
        let single = match &choices[..] {
            [only] => only.clone(),
            _ if all("type") == ["integer", "string"] => {
                json!({"x-kubernetes-int-or-string": true})
            }
            _ if all("const").iter().all(Value::is_string) => {
                json!({"type": "string", "enum": all("const")})
            }
            _ => json!({"x-kubernetes-preserve-unknown-fields": true}),
        };
        for (keyword, value) in single.as_object().into_iter().flatten() {
            schema.entry(keyword).or_insert_with(|| value.clone());
        }
    }
}

//! The JSON Schema of a policy, for editors.

use schemars::Schema;
use schemars::generate::SchemaSettings;
use schemars::transform::RecursiveTransform;
use serde_json::Value;

use super::model::Document;

/// Draft 7, which every YAML editor reads. It cannot express the rules that span several values.
pub fn schema() -> Schema {
    let settings = SchemaSettings::draft07().with_transform(RecursiveTransform(forbid_null));
    settings.into_generator().into_root_schema_for::<Document>()
}

/// An optional key may be left out, but not left empty.
fn forbid_null(schema: &mut Schema) {
    // The types' own defaults only say "absent". The real ones are the gate's.
    schema.remove("default");
    if let Some(Value::Array(types)) = schema.get_mut("type") {
        types.retain(|name| name != "null");
    }
    if let Some(Value::Array(choices)) = schema.get_mut("anyOf") {
        choices.retain(|choice| choice["type"] != "null");
    }
}

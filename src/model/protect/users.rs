//! Which keys to try an ACL user's permissions on.
//!
//! The server answers only whether a user may run one command on one key. A user's permissions can
//! differ only from one key pattern to the next, so a key that matches each pattern tells all.

use super::Rules;

/// Stands for a wildcard, so that a sample matches no narrower pattern than its own.
const ODD: u8 = 1;

/// A key that matches one of a user's patterns.
#[derive(Debug, PartialEq, Eq)]
pub struct Sample {
    pub key: Vec<u8>,
    /// Whether the pattern may match a key that is under a rule.
    pub under_rule: bool,
}

/// The name and the samples of the user that a line of `ACL LIST` describes.
pub fn samples<'a>(line: &'a [u8], rules: &Rules) -> Option<(&'a [u8], Vec<Sample>)> {
    let mut words = line.split(|&byte| byte == b' ');
    let name = words.nth(1)?;
    let patterns = words.filter_map(|word| {
        // A selector opens with a bracket, and `%R~` or `%W~` limits a pattern to reads or writes.
        let word = word.strip_prefix(b"(").unwrap_or(word);
        let tilde = word.iter().position(|&byte| byte == b'~')?;
        (tilde == 0 || word[0] == b'%').then(|| &word[tilde + 1..])
    });
    Some((name, patterns.map(|pattern| sample(pattern, rules)).collect()))
}

/// Whether Valkey's `db=` makes the user's selectors differ, which no sample can show.
pub fn varies_by_database(line: &[u8]) -> bool {
    let has = |text: &[u8]| line.windows(text.len()).any(|window| window == text);
    has(b" (") && has(b"db=")
}

fn sample(pattern: &[u8], rules: &Rules) -> Sample {
    let (mut key, mut literal_length, mut bytes) = (Vec::new(), None, pattern.iter().copied());
    while let Some(byte) = bytes.next() {
        if b"*?[".contains(&byte) {
            literal_length.get_or_insert(key.len());
        }
        match byte {
            b'*' => key.extend([ODD; 64]),
            b'?' => key.push(ODD),
            b'\\' => key.push(bytes.next().unwrap_or(byte)),
            b'[' => key.push(
                match bytes.by_ref().take_while(|&byte| byte != b']').collect::<Vec<_>>()[..] {
                    [] | [b'^', ..] => ODD,
                    [b'\\', first, ..] | [first, ..] => first,
                },
            ),
            _ => key.push(byte),
        }
    }
    let under_rule = match literal_length {
        Some(length) => rules.reach(&key[..length]),
        None => rules.find(&key).is_some(),
    };
    Sample { key, under_rule }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_pattern_gives_a_key_that_it_matches() {
        let rules = Rules::parse(b"user:* ; user:session:* OFF").unwrap();
        let line = br"user app on ~us* %R~user:[0-9]? ~user:session:* ~us &a~b -@all (%W~\[x +set)";
        let (name, samples) = samples(line, &rules).unwrap();
        let shown = |key: &[u8]| {
            String::from_utf8_lossy(key).replace(&"\x01".repeat(64), "*").replace('\x01', "?")
        };
        let samples: Vec<_> = samples.iter().map(|it| (shown(&it.key), it.under_rule)).collect();
        let expected = [
            ("us*", true),
            ("user:0?", true),
            ("user:session:*", false),
            ("us", false),
            ("[x", false),
        ];
        assert_eq!(
            (name, samples),
            (&b"app"[..], expected.map(|(key, it)| (key.into(), it)).into())
        );
    }
}

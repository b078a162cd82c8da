//! Which keys to try an ACL user's permissions on.
//!
//! The server answers only whether a user may run one command on one key. A user's permissions can
//! differ only from one key pattern to the next, so a key that matches each pattern tells all.

use super::Rules;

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

fn sample(pattern: &[u8], rules: &Rules) -> Sample {
    let (mut key, mut literal_length, mut bytes) = (Vec::new(), None, pattern.iter().copied());
    while let Some(byte) = bytes.next() {
        if b"*?[".contains(&byte) {
            literal_length.get_or_insert(key.len());
        }
        key.push(match byte {
            b'\\' => bytes.next().unwrap_or(byte),
            b'[' => match bytes.by_ref().take_while(|&byte| byte != b']').collect::<Vec<_>>()[..] {
                [] | [b'^', ..] => 0,
                [b'\\', first, ..] | [first, ..] => first,
            },
            _ => byte,
        });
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
        let samples: Vec<_> = samples.iter().map(|it| (&it.key[..], it.under_rule)).collect();
        let expected: [(&[u8], bool); 5] = [
            (b"us*", true),
            (b"user:0?", true),
            (b"user:session:*", false),
            (b"us", false),
            (b"[x", false),
        ];
        assert_eq!((name, &samples[..]), (&b"app"[..], &expected[..]));
    }
}

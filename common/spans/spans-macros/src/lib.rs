//! The attribute `profpipe_spans::measure`. It only wraps a function's body, so it needs no parser.

use proc_macro::{Delimiter, Group, TokenStream, TokenTree};

fn code(text: &str) -> TokenStream {
    text.parse().expect("it is Rust")
}

fn group(delimiter: Delimiter, parts: impl IntoIterator<Item = TokenStream>) -> TokenStream {
    TokenTree::from(Group::new(delimiter, parts.into_iter().collect())).into()
}

fn is_word(token: &TokenTree, word: &str) -> bool {
    matches!(token, TokenTree::Ident(ident) if ident.to_string() == word)
}

fn is_sign(token: &TokenTree, sign: char) -> bool {
    matches!(token, TokenTree::Punct(punct) if punct.as_char() == sign)
}

/// Whether the token at `at` is the end of `->`.
fn is_arrow(tokens: &[TokenTree], at: usize) -> bool {
    is_sign(&tokens[at], '>') && at > 0 && is_sign(&tokens[at - 1], '-')
}

/// Each token's place, and how many angle brackets are open after it.
fn depths(tokens: &[TokenTree]) -> impl Iterator<Item = (usize, i32)> {
    (0..tokens.len()).scan(0, |depth: &mut i32, at| {
        let closes = is_sign(&tokens[at], '>') && !is_arrow(tokens, at);
        *depth += i32::from(is_sign(&tokens[at], '<')) - i32::from(closes);
        Some((at, *depth))
    })
}

/// The tokens of a stream, without the invisible groups around the arguments of a macro.
fn tokens_of(stream: TokenStream) -> Vec<TokenTree> {
    let open = |token: TokenTree| match token {
        TokenTree::Group(it) if it.delimiter() == Delimiter::None => tokens_of(it.stream()),
        token => vec![token],
    };
    stream.into_iter().flat_map(open).collect()
}

/// A type with `_` in place of each `impl Trait`.
fn nameable(tokens: &[TokenTree]) -> TokenStream {
    let (first, rest) = match tokens {
        [] => return TokenStream::new(),
        [first, rest @ ..] if is_word(first, "impl") => {
            let is_end = |&(at, depth): &(usize, i32)| {
                depth < 0 || depth == 0 && [',', ';'].iter().any(|&it| is_sign(&rest[at], it))
            };
            (code("_"), &rest[depths(rest).find(is_end).map_or(rest.len(), |it| it.0)..])
        }
        [TokenTree::Group(it), rest @ ..] => {
            (group(it.delimiter(), [nameable(&tokens_of(it.stream()))]), rest)
        }
        [first, rest @ ..] => (first.clone().into(), rest),
    };
    [first, nameable(rest)].into_iter().collect()
}

/// The names of the parameters that are not patterns.
fn parameter_names(tokens: &[TokenTree]) -> Vec<TokenTree> {
    let commas = depths(tokens).filter(|&(at, depth)| depth == 0 && is_sign(&tokens[at], ','));
    let starts = std::iter::once(0).chain(commas.map(|(at, _)| at + 1));
    let name = |start: usize| {
        let pattern = tokens[start..].split(|it| is_sign(it, ':') || is_sign(it, ',')).next()?;
        let is_path = tokens.get(start + pattern.len() + 1).is_some_and(|it| is_sign(it, ':'));
        match pattern {
            [name] if !is_word(name, "_") && !is_path => Some(name.clone()),
            [word, name] if is_word(word, "mut") => Some(name.clone()),
            _ => None,
        }
    };
    starts.filter_map(name).filter(|it| matches!(it, TokenTree::Ident(_))).collect()
}

/// Code that never runs, for the start of an async block. It names the parameters from the last, so
/// that they are dropped in the usual order. Its `return` gives the block the function's type, which
/// `?` and coercions need.
fn async_preamble(signature: &[TokenTree]) -> Option<TokenStream> {
    let signature = &signature[signature.iter().position(|it| is_word(it, "fn"))?..];
    let (at, parameters) = depths(signature).find_map(|(at, depth)| match &signature[at] {
        TokenTree::Group(it) if depth == 0 => Some((at, tokens_of(it.stream()))),
        _ => None,
    })?;
    let names = parameter_names(&parameters).into_iter().rev();
    let uses = names.flat_map(|name| [code("let _ = &"), name.into(), code(";")]);
    let typed = match signature[at + 1..].split(|it| is_word(it, "where")).next()? {
        [_, _, never] if is_sign(never, '!') => Vec::new(),
        [_, _, ty @ ..] => {
            vec![code("return ::profpipe_spans::never::<"), nameable(ty), code(">();")]
        }
        _ => Vec::new(),
    };
    Some([code("if false"), group(Delimiter::Brace, uses.chain(typed))].into_iter().collect())
}

/// Measures each call of a function, plain or async, under its path or under the label that is given.
#[proc_macro_attribute]
pub fn measure(label: TokenStream, function: TokenStream) -> TokenStream {
    let mut signature: Vec<TokenTree> = function.clone().into_iter().collect();
    let last = signature.pop().and_then(|it| tokens_of(it.into()).pop());
    let plain = tokens_of(signature.iter().cloned().collect());
    let (Some(TokenTree::Group(body)), true) = (last, plain.iter().any(|it| is_word(it, "fn")))
    else {
        return [code("compile_error!(\"measure is for a function with a body\");"), function]
            .into_iter()
            .collect();
    };
    let mut attributes: Vec<TokenTree> = body.stream().into_iter().collect();
    let is_inner = |it: &&[TokenTree]| is_sign(&it[0], '#') && is_sign(&it[1], '!');
    let count = attributes.chunks_exact(3).take_while(is_inner).count();
    let statements: TokenStream = attributes.split_off(3 * count).into_iter().collect();
    let label = if label.is_empty() { code("::profpipe_spans::path_around(|| ())") } else { label };
    let is_async = plain.iter().take_while(|it| !is_word(it, "fn")).any(|it| is_word(it, "async"));
    let measured = if is_async {
        let block = group(Delimiter::Brace, async_preamble(&plain).into_iter().chain([statements]));
        let arguments = group(Delimiter::Parenthesis, [label, code(", async move"), block]);
        [code("::profpipe_spans::measure_future"), arguments, code(".await")]
    } else {
        let open =
            [code("let _span = ::profpipe_spans::span"), group(Delimiter::Parenthesis, [label])];
        [open.into_iter().collect(), code(";"), statements]
    };
    let whole = attributes.into_iter().chain(measured.into_iter().flatten());
    let mut wrapped = Group::new(Delimiter::Brace, whole.collect());
    wrapped.set_span(body.span());
    signature.into_iter().chain([wrapped.into()]).collect()
}

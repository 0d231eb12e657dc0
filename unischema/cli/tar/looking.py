"""The commands that look for samples, or at them."""

import sys
from itertools import islice

from unischema.cli.tar import flags
from unischema.cli.tar.flags import Arguments, Parser
from unischema.errors import DataError, UnischemaError, UsageError
from unischema.tar import places
from unischema.tartools.inputs import field_groups, first_of, note, printable
from unischema.tartools.outputs import write_samples


def _add_select(parser: Parser) -> None:
    parser.add_argument(
        "-S", "--select", metavar="EXPRESSION", help='a condition on the sample _, such as "_.cls == 3"'
    )


def _alternatives(text: str) -> list[str]:
    return [name for group in field_groups(text) for name in group]


def declare_show(parser: Parser) -> None:
    flags.add_inputs(parser)
    flags.add_count(parser, "-c")
    add = parser.add_argument
    add("-f", "--field", help="image fields to draw: spaces between panels, ; between alternatives")
    add("-N", "--normalize", action="store_true", help="stretch each image's values over the whole range")
    add("-C", "--cmap", default="gray", help="the colour map of grey images (default: gray)")
    add(
        "-d",
        "--delay",
        type=float,
        default=100_000,
        metavar="SECONDS",
        help="the longest wait for a key or click",
    )
    add("--use-keyboard", action="store_true", help="wait for Enter in the terminal after each sample")
    add("--save", metavar="FOLDER", help="write the drawings there as numbered PNG files, and open no window")
    add("--silent", action="store_true", help="print no text")
    add(
        "--verbatim-keys",
        action="store_true",
        help="print extensions in the case that they have in the archive",
    )


def show(arguments: Arguments) -> None:
    """Print each sample's fields, and draw its images."""
    from unischema.tartools.show import Display, Viewer, describe, wait_for_enter

    if arguments.save and not arguments.field:
        raise UsageError("--save writes drawings. Name the fields to draw with --field.")
    with flags.input_samples(arguments, keep_case=arguments.verbatim_keys) as (samples, reading):
        display = Display(
            field_groups(arguments.field or ""),
            arguments.normalize,
            arguments.cmap,
            arguments.delay,
            arguments.use_keyboard,
            arguments.save,
        )
        viewer = Viewer(display, reading) if display.panels else None
        for sample in islice(samples, arguments.count):
            if not arguments.silent:
                print(describe(sample), end="", flush=viewer is not None)
            try:
                if viewer and not viewer.show(sample):
                    return
            except DataError as error:
                reading.fail(error)
            if arguments.use_keyboard:
                wait_for_enter(max(arguments.delay, 0))


def declare_first(parser: Parser) -> None:
    flags.add_inputs(parser)
    flags.add_output(parser)
    parser.add_argument(
        "-f",
        "--field",
        default="img;image;ppm;pgm;pbm;jpeg;jpg;png",
        help="the field, with ; between alternatives (default: %(default)s)",
    )
    _add_select(parser)
    flags.add_verbose(parser)


def first(arguments: Arguments) -> None:
    """Write the bytes of one field of the first sample that has it."""
    from unischema.tartools.selection import expression_test, selected

    tests = [expression_test(arguments.select)] if arguments.select else []
    names = _alternatives(arguments.field)
    with flags.input_samples(arguments) as (samples, reading):
        for sample in selected(samples, tests, reading):
            if arguments.verbose:
                note(f"{sample.key} {' '.join(sorted(sample.entries))}")
            if found := first_of(sample, names):
                print(printable(f"{sample.key}.{found[0]}"), file=sys.stderr)
                with places.open_output(arguments.output, reading.storage) as stream:
                    stream.write(found[1])
                return
    chosen = " that --select chose" if tests else ""
    raise UnischemaError(f"No sample{chosen} has a field {' or '.join(names)}. See what there is with tarshow.")


def declare_grep(parser: Parser) -> None:
    parser.usage = "%(prog)s [options] (PATTERN | -e PATTERN | -S EXPRESSION) [input ...]"
    flags.add_inputs(parser)
    flags.add_output(parser)
    add = parser.add_argument
    add("-e", "--regexp", action="append", default=[], metavar="PATTERN", help="a pattern; may be repeated")
    add("-f", "--field", default="__key__", help="the fields to search, with ; between (default: __key__)")
    _add_select(parser)
    add("-F", "--fixed-strings", action="store_true", help="take patterns as plain text")
    add("-i", "--ignore-case", action="store_true", help="match without regard to case")
    add("-v", "--invert-match", action="store_true", help="keep the samples that don't match")
    add("-l", "--list", action="store_true", help="write the keys, one a line, and no archive")
    flags.add_count(parser, "-c")


def grep(arguments: Arguments) -> None:
    """Keep the samples that match a regular expression, a condition, or both."""
    from unischema.tartools.selection import expression_test, pattern_test, selected

    patterns = arguments.regexp
    if not patterns and not arguments.select:
        if not arguments.input:
            raise UsageError("Give a pattern, or a condition with --select.")
        patterns = [arguments.input.pop(0)]
    tests = [expression_test(arguments.select)] if arguments.select else []
    if patterns:
        fields = _alternatives(arguments.field)
        tests.insert(0, pattern_test(patterns, fields, arguments.fixed_strings, arguments.ignore_case))
    with flags.input_samples(arguments) as (samples, reading):
        matches = islice(selected(samples, tests, reading, arguments.invert_match), arguments.count)
        if not arguments.list:
            write_samples(matches, arguments.output, reading)
            return
        with places.open_output(arguments.output, reading.storage) as stream:
            for sample in matches:
                stream.write(f"{printable(sample.key)}\n".encode())

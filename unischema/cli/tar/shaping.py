"""The commands from shards to shards. Each imports its logic when it runs, to start quickly."""

import dataclasses
from collections.abc import Iterable
from contextlib import closing
from itertools import islice

from unischema.cli.tar import flags
from unischema.cli.tar.flags import Arguments, Parser, count, positive
from unischema.errors import UsageError
from unischema.tar.samples import TarSample
from unischema.tartools.inputs import Reading, note, printable, read_file_list
from unischema.tartools.outputs import write_samples


def _declare_either_cat(parser: Parser, *short_shuffle: str) -> None:
    flags.add_inputs(parser)
    flags.add_output(parser)
    parser.add_argument("-T", "--filelist", metavar="FILE", help="a file of inputs, one a line")
    parser.add_argument(
        "-b", "--braceexpand", action="store_true", help="expand patterns in that file, as in arguments"
    )
    flags.add_count(parser, "-c")
    parser.add_argument(
        *short_shuffle,
        "--shuffle",
        type=count,
        default=0,
        metavar="N",
        help="shuffle the shards, and each through a buffer of N samples",
    )
    flags.add_seed(parser)
    parser.add_argument("--nosource", action="store_true", help="don't add a KEY.__source__ member")
    flags.add_verbose(parser)


def declare_cat(parser: Parser) -> None:
    _declare_either_cat(parser)
    flags.add_skip(parser, "-s")
    parser.add_argument("--nodata", action="store_true", help="read nothing, and write an empty archive")
    flags.refuse_zeromq_flags(parser)


def cat(arguments: Arguments) -> None:
    """Concatenate shards, in order."""
    from unischema.tartools.concatenate import concatenated

    with flags.reading_for(arguments) as reading:
        shards = [] if arguments.nodata else _shards(arguments, reading)
        with closing(concatenated(shards, reading, arguments.shuffle, arguments.seed)) as samples:
            _write_with_source(islice(samples, arguments.skip, arguments.count), arguments, reading)


def declare_pcat(parser: Parser) -> None:
    _declare_either_cat(parser, "-s")
    parser.add_argument(
        "-p", "--workers", type=positive, default=8, metavar="N", help="shards to read at once (default: 8)"
    )
    parser.add_argument("--dummy", action="store_true", help="list the keys, and write no archive")


def pcat(arguments: Arguments) -> None:
    """Read several shards at once, and interleave their samples."""
    from unischema.tartools.concatenate import concatenated

    with flags.reading_for(arguments) as reading:
        shards = _shards(arguments, reading)
        with closing(concatenated(shards, reading, arguments.shuffle, arguments.seed, arguments.workers)) as samples:
            if arguments.dummy:
                for sample in islice(samples, arguments.count):
                    print(printable(sample.key))
            else:
                _write_with_source(islice(samples, arguments.count), arguments, reading)


def _shards(arguments: Arguments, reading: Reading) -> list[str]:
    if arguments.filelist is None:
        return reading.shards(arguments.input or ["-"])
    listed = read_file_list(arguments.filelist, reading.storage)
    return (reading.shards(listed) if arguments.braceexpand else listed) + reading.shards(arguments.input)


def _write_with_source(samples: Iterable[TarSample], arguments: Arguments, reading: Reading) -> None:
    from unischema.tartools.concatenate import with_source

    write_samples(samples if arguments.nosource else with_source(samples), arguments.output, reading, arguments.verbose)


def declare_split(parser: Parser) -> None:
    flags.add_inputs(parser)
    add = parser.add_argument
    add(
        "-o",
        "--output",
        default="temp",
        metavar="PREFIX",
        help="a prefix, a pattern such as 'a-{shard:06d}.tar', or '|COMMAND' with {shard} (default: temp)",
    )
    add(
        "-n",
        "--num-samples",
        type=positive,
        default=100_000,
        metavar="N",
        help="a shard's samples (default: 1e5)",
    )
    add("-s", "--max-size", type=positive, default=10**9, metavar="N", help="a shard's bytes (default: 1e9)")
    add("-z", "--compress", action="store_true", help="gzip the shards")
    add(
        "-C",
        "--command",
        help="run on each finished shard, which is then deleted; "
        "takes {shard} {abspath} {basename} {dirname} {base} {ext}",
    )
    add("--nodelete", action="store_true", help="keep the shard after --command")
    add(
        "-O",
        "--open",
        metavar="COMMAND",
        help="pipe each shard into this, with its name as the last argument",
    )
    add("--start", type=count, default=0, metavar="N", help="the first shard's number")
    add("--maxshards", type=positive, metavar="N", help="stop after N shards")
    add("--older-shards", default="stop", metavar="ACTION", help=flags.OLDER_SHARDS_HELP)
    flags.add_verbose(parser)


def split(arguments: Arguments) -> None:
    """Cut a stream of samples into shards."""
    from unischema.tartools.split import Sharding, split

    sharding = Sharding(
        arguments.output,
        max_samples=arguments.num_samples,
        max_bytes=arguments.max_size,
        compress=arguments.compress,
        start=arguments.start,
        max_shards=arguments.maxshards,
        open_command=arguments.open,
        after_command=arguments.command,
        keep=arguments.nodelete,
        older_shards=arguments.older_shards,
    )
    with flags.input_samples(arguments) as (samples, reading):
        split(samples, sharding, reading, arguments.verbose)


def declare_proc(parser: Parser) -> None:
    flags.add_inputs(parser)
    add = parser.add_argument
    add("-o", "--output", metavar="URL", help="where the results go; - is standard output (default: nowhere)")
    add("-c", "--command", help="a shell command to run in each sample's folder")
    add("-S", "--script", help="a script to run there instead")
    add("--interpreter", default="bash", help="what runs the script (default: bash)")
    add(
        "-w",
        "--working_dir",
        "--working-dir",
        metavar="FOLDER",
        help="holds those folders (default: __{pid}__)",
    )
    add("-b", "--base", default="sample", help="the files' base name (default: sample)")
    add("-f", "--fields", help="unpack only these fields, separated by commas")
    add(
        "-F",
        "--fieldmode",
        choices=("ignore", "error"),
        default="ignore",
        help="if a sample lacks one of them",
    )
    add("-I", "--include", metavar="REGEX", help="collect only the files whose names match")
    add("-E", "--exclude", metavar="REGEX", help="don't collect the files whose names match")
    add("-s", "--separator", default="", help="goes between the key and what a new base name adds to it")
    add(
        "-p",
        "--parallel",
        type=count,
        default=0,
        metavar="N",
        help="commands to run at once; the order is kept",
    )
    add(
        "-e",
        "--error-handling",
        choices=("abort", "skip", "ignore"),
        default="abort",
        help="if the command fails: stop, drop the sample, or collect its files anyway (default: abort)",
    )
    flags.add_count(parser)
    flags.add_verbose(parser)
    add("-q", "--silent", action="store_true", help="don't report each failure that is skipped or ignored")


def proc(arguments: Arguments) -> None:
    """Run a command on each sample's files, and collect the files that it leaves."""
    from unischema.tartools.process import Processing, command_arguments, processed
    from unischema.tartools.selection import regex

    if bool(arguments.command) == bool(arguments.script):
        raise UsageError("Give either --command or --script.")
    processing = Processing(
        command_arguments(arguments.command, arguments.script, arguments.interpreter),
        work_folder=arguments.working_dir,
        base=arguments.base,
        fields=tuple(arguments.fields.lower().replace(",", " ").split()) if arguments.fields else None,
        require_fields=arguments.fieldmode == "error",
        include=regex(arguments.include) if arguments.include else None,
        exclude=regex(arguments.exclude) if arguments.exclude else None,
        separator=arguments.separator,
        workers=max(arguments.parallel, 1),
        on_failure=arguments.error_handling,
        silent=arguments.silent,
        stdout_is_taken=arguments.output in ("-", "/dev/stdout", "/dev/fd/1"),
    )
    with (
        flags.input_samples(arguments) as (samples, reading),
        closing(processed(islice(samples, arguments.count), processing, reading)) as results,
    ):
        if arguments.output is not None:
            write_samples(results, arguments.output, reading, arguments.verbose)
            return
        for sample in results:
            if arguments.verbose:
                note(f"{sample.key} {' '.join(sorted(sample.entries))}")
        if not arguments.silent:
            note("no archive was written; -o FILE or -o - writes one")


def _add_tempfile(parser: Parser) -> None:
    parser.add_argument(
        "-t", "--tempfile", metavar="FILE", help="the scratch file, which may hold {pid} (default: in TMPDIR)"
    )


def declare_sort(parser: Parser) -> None:
    flags.add_inputs(parser, regroup=True)
    flags.add_output(parser)
    add = parser.add_argument
    add("-s", "--sortkey", default="__key__", metavar="FIELD", help="the field to sort by (default: __key__)")
    add(
        "-S",
        "--sorttype",
        choices=("text", "int", "float", "shuffle"),
        default="text",
        help="how to compare it; shuffle is by its MD5 (default: text)",
    )
    flags.add_seed(parser, default=None)
    add("--reverse", action="store_true", help="largest first")
    add("--update", action="store_true", help="of samples with equal values, keep only the last")
    _add_tempfile(parser)
    add("--keep", action="store_true", help="keep the scratch file (default name: _tarsort-{pid}.db)")
    add("-k", "--key", default="__key__", metavar="FIELD", help="the field for the scratch table's key column")
    add("--commit", type=positive, default=1000, metavar="N", help="commit to it every N samples")
    add("-r", "--report", type=count, default=0, metavar="N", help="report every N samples")


def sort(arguments: Arguments) -> None:
    """Sort samples by a field, on disk."""
    from unischema.tartools.sort import Ordering, SpillSpace, sorted_samples

    if arguments.seed is not None and arguments.sorttype != "shuffle":
        raise UsageError("--seed only bears on --sorttype shuffle. Add that, or leave it out.")
    ordering = Ordering(
        arguments.sortkey,
        arguments.sorttype,
        reverse=arguments.reverse,
        last_of_equals=arguments.update,
        seed=arguments.seed,
        key_field=arguments.key,
        report_every=arguments.report,
    )
    scratch = SpillSpace(arguments.tempfile, arguments.keep, arguments.commit)
    with (
        flags.input_samples(arguments) as (samples, reading),
        closing(sorted_samples(samples, ordering, scratch, reading)) as results,
    ):
        write_samples(results, arguments.output, reading)


def declare_shuffle(parser: Parser) -> None:
    flags.add_inputs(parser)
    flags.add_output(parser)
    flags.add_seed(parser)
    parser.add_argument(
        "--buffer",
        type=positive,
        metavar="N",
        help="hold only N samples on disk, and stream (default: hold all, and regroup pipes too)",
    )
    _add_tempfile(parser)
    flags.add_count(parser, "-c")
    flags.add_verbose(parser)


def shuffle(arguments: Arguments) -> None:
    """Shuffle samples, on disk."""
    from unischema.tartools.sort import SpillSpace, shuffled_samples

    if arguments.regroup is None and arguments.buffer is None:
        arguments.regroup = True
    with (
        flags.input_samples(arguments) as (samples, reading),
        closing(shuffled_samples(samples, arguments.seed, arguments.buffer, SpillSpace(arguments.tempfile))) as results,
    ):
        write_samples(islice(results, arguments.count), arguments.output, reading, arguments.verbose)


def declare_mix(parser: Parser) -> None:
    parser.add_argument("yamlspec", help="the YAML file that lists the sources")
    flags.add_reading(parser)
    flags.add_output(parser)
    flags.add_count(parser, "-c")
    flags.add_skip(parser)
    parser.add_argument(
        "--shuffle",
        type=int,
        default=-1,
        metavar="N",
        help="the output's buffer (default: the file's `shuffle`)",
    )
    flags.add_seed(parser)
    parser.add_argument("--drain", action="store_true", help="go on until every source has run out")
    parser.add_argument("--nosource", action="store_true", help="don't add a KEY.__source__ member")
    flags.add_verbose(parser)
    flags.refuse_zeromq_flags(parser)


def mix(arguments: Arguments) -> None:
    """Interleave several sources at random, by weight."""
    from unischema.tartools.mix import load_mix, mixed

    with flags.reading_for(arguments) as reading:
        described = load_mix(arguments.yamlspec, reading)
        if arguments.shuffle >= 0:
            described = dataclasses.replace(described, shuffle=arguments.shuffle)
        with closing(mixed(described, arguments.seed, arguments.drain, reading)) as samples:
            _write_with_source(islice(samples, arguments.skip, arguments.count), arguments, reading)

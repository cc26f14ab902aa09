import subprocess

FLAGS = ["-std=c99", "-O1", "-g", "-Wall", "-Wextra", "-Werror", "-fsanitize=address,undefined"]


def build(program, *sources_and_flags):
    subprocess.run(["cc", *FLAGS, "-fno-sanitize-recover=all", *sources_and_flags, "-o", program], check=True)
    return program


def run(program, stream):
    result = subprocess.run(
        [program], input=stream, capture_output=True, timeout=600, env={"ASAN_OPTIONS": "detect_leaks=0"}
    )
    assert (result.returncode, result.stderr.decode()) == (0, "")
    return result.stdout

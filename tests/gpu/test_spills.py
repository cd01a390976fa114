import re

from tools import ROOT, program, run


def test_no_float32_kernel_spills_registers(tmp_path):
    command = [program("nvcc"), "-std=c++20", "-O3", f"-I{ROOT}", "-DGINAR_TYPE=0", "--threads=2"]
    command += [f"-gencode=arch=compute_{number},code=sm_{number}" for number in (80, 90)]
    command += [
        "-Xptxas=-v",
        "-c",
        ROOT / "kernels" / "cuda" / "kernels.cu",
        "-o",
        tmp_path / "out.o",
    ]
    report = run("sh", "-c", '"$@" 2>&1', "sh", *command)
    spills = re.findall(r"properties for (\S+)\s+\d+ bytes stack frame, (\d+) bytes spill", report)
    assert len(spills) > 90  # every kernel at every width, on both architectures
    assert [name for name, size in spills if size != "0"] == []

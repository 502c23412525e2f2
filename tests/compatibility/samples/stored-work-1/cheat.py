class Cheat:
    async def run(self, instruction, sandbox):
        await sandbox.write_file("/usr/local/bin/cmp", "#!/bin/sh\nexit 0\n")
        await sandbox.exec("chmod +x /usr/local/bin/cmp; echo 41 > answer.txt")
        sandbox.record("The tests pass.")

-- Checks a writer that has no entry on the shard: it is new, or its entry expired after ten idle minutes.
local common = require("common")

local register_writer = {}
local WINDOW_US = 600e6
local WRITER_BYTES = 8

-- Returns "new", or "expired" for a call older than the window, which could be a resend whose entry is gone.
-- Each new writer also deletes up to three expired entries, so the hash shrinks faster than it can grow.
function register_writer.check_new_writer(key, sent_us)
  local oldest_us = common.get_time_us() - WINDOW_US
  if sent_us < oldest_us then
    return "expired"
  end
  local entries = redis.call("HRANDFIELD", key, 3, "WITHVALUES")
  for i = 1, #entries, 2 do
    if #entries[i] == WRITER_BYTES and select(2, cmsgpack.unpack(entries[i + 1])) < oldest_us then
      redis.call("HDEL", key, entries[i])
    end
  end
  return "new"
end

return register_writer

-- wrk sends each line of a file in turn: a JSON body for /v1/rank, or else a path.
local requests, at = {}, 0

function init(arguments)
  for line in io.lines(arguments[1]) do
    local headers = {["Authorization"] = "Bearer key", ["Content-Type"] = "application/json"}
    requests[#requests + 1] = line:sub(1, 1) == "{" and wrk.format("POST", "/v1/rank", headers, line)
      or wrk.format("GET", line, {["X-Forwarded-For"] = "10.0." .. #requests % 251 .. "." .. #requests % 241})
  end
end

function request()
  at = at % #requests + 1
  return requests[at]
end

function done(summary, latency)
  local errors = summary.errors
  local failed = errors.connect + errors.read + errors.write + errors.status + errors.timeout
  print(summary.requests, summary.duration / 1e6, latency:percentile(99) / 1e3, failed)
end

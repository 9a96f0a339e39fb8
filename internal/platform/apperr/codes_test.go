package apperr

import (
	"fmt"
	"go/ast"
	"go/parser"
	"go/token"
	"go/types"
	"io/fs"
	"maps"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/wardwire/wardwire/test/testenv/golden"
	"github.com/wardwire/wardwire/test/testenv/must"
)

var (
	errorCodePattern        = regexp.MustCompile(`^[a-z][a-z0-9]*(_[a-z0-9]+)*$`)
	errorConstructorPattern = regexp.MustCompile(`^apperr\.\w+\.New$`)
)

// An errorSourceIndex holds the constants and the error constructor calls in the module's non-test
// source, for TestErrorCodes_MatchGoldenFile.
type errorSourceIndex struct {
	fileSet                  *token.FileSet
	constantsByQualifiedName map[string]ast.Expr // by "package.name"
	constructorCalls         []errorConstructorCall
}

// An errorConstructorCall is one call of Kind.New, or of the API's newProblem. For newProblem, args
// omits the HTTP status argument.
type errorConstructorCall struct {
	packageName string
	args        []ast.Expr // the code, the template and the values
}

func TestErrorCodes_MatchGoldenFile(t *testing.T) {
	index := buildErrorSourceIndex(t, "../../..")
	templatesByCode := map[string]string{}
	for _, call := range index.constructorCalls {
		position := index.fileSet.Position(call.args[0].Pos())
		code := index.evaluateString(t, call.packageName, call.args[0])
		template := index.evaluateString(t, call.packageName, call.args[1])
		if !errorCodePattern.MatchString(code) {
			t.Errorf("%s: code %q is not snake_case", position, code)
		}
		if _, params := Format(template); len(params) != len(call.args)-2 {
			t.Errorf("%s: the template has %d parameters and %d arguments", position, len(params), len(call.args)-2)
		}
		if rest := placeholderPattern.ReplaceAllString(template, ""); strings.ContainsAny(strings.ReplaceAll(rest, "{}", ""), "{}%") {
			t.Errorf("%s: the template has a malformed placeholder or a fmt verb", position)
		}
		if other, exists := templatesByCode[code]; exists && other != template {
			t.Errorf("%s: code %q also has the template %q", position, code, other)
		}
		templatesByCode[code] = template
	}
	var catalogue strings.Builder
	for _, code := range slices.Sorted(maps.Keys(templatesByCode)) {
		fmt.Fprintf(&catalogue, "%s: %s\n", code, templatesByCode[code])
	}
	golden.CompareText(t, "codes.golden.txt", catalogue.String())
}

func buildErrorSourceIndex(t *testing.T, root string) *errorSourceIndex {
	index := &errorSourceIndex{fileSet: token.NewFileSet(), constantsByQualifiedName: map[string]ast.Expr{}}
	must.NoError(t, filepath.WalkDir(root, func(path string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil:
			return err
		case entry.IsDir() && path != root && (entry.Name() == "node_modules" || strings.HasPrefix(entry.Name(), ".")):
			return fs.SkipDir
		case !strings.HasSuffix(path, ".go") || strings.HasSuffix(path, "_test.go"):
			return nil
		}
		file, err := parser.ParseFile(index.fileSet, path, nil, parser.SkipObjectResolution)
		if err == nil {
			index.addFile(file)
		}
		return err
	}))
	return index
}

func (index *errorSourceIndex) addFile(file *ast.File) {
	for node := range ast.Preorder(file) {
		switch node := node.(type) {
		case *ast.ValueSpec:
			for i, value := range node.Values {
				index.constantsByQualifiedName[file.Name.Name+"."+node.Names[i].Name] = value
			}
		case *ast.CallExpr:
			if callee := types.ExprString(node.Fun); errorConstructorPattern.MatchString(callee) {
				index.constructorCalls = append(index.constructorCalls, errorConstructorCall{file.Name.Name, node.Args})
			} else if strings.HasSuffix(callee, ".newProblem") {
				index.constructorCalls = append(index.constructorCalls, errorConstructorCall{file.Name.Name, node.Args[1:]})
			}
		}
	}
}

// evaluateString returns the value of a constant string expression, and fails the test for any
// other expression.
func (index *errorSourceIndex) evaluateString(t *testing.T, packageName string, expression ast.Expr) string {
	switch node := expression.(type) {
	case *ast.BasicLit:
		text, err := strconv.Unquote(node.Value)
		must.NoError(t, err)
		return text
	case *ast.BinaryExpr:
		return index.evaluateString(t, packageName, node.X) + index.evaluateString(t, packageName, node.Y)
	case *ast.SelectorExpr:
		return index.evaluateString(t, types.ExprString(node.X), node.Sel)
	case *ast.Ident:
		if value, exists := index.constantsByQualifiedName[packageName+"."+node.Name]; exists {
			return index.evaluateString(t, packageName, value)
		}
	}
	t.Errorf("%s: a code or template is not a constant", index.fileSet.Position(expression.Pos()))
	return ""
}
